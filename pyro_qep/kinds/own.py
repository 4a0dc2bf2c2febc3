"""Columns with a user's own likelihood."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch.distributions import constraints

from ..data.rows import Rows
from ..parts import Likelihood
from .base import Kind


@dataclass(frozen=True)
class Own(Kind):
    """Columns that were given the same module share one copy of it."""

    name = "own"
    module: Any = None
    raw: bool = False

    @classmethod
    def of(cls, module: Likelihood, n_columns: int) -> Self:
        if module.raw is not None:
            return cls(None, module, module.raw)
        f = torch.ones(2, module.n_outputs(n_columns), dtype=torch.float64)
        try:
            rows = Rows(f.new_ones(2, n_columns))
            support = copy.deepcopy(module).double().cpu().law(f, rows).support
        except (KeyError, NotImplementedError):  # It reads side information, or names no support.
            return cls(None, module)
        while isinstance(support, constraints.independent):
            support = support.base_constraint
        bounded = hasattr(support, "lower_bound") or getattr(support, "is_discrete", False)
        return cls(None, module, bounded)

    @property
    def group(self) -> Hashable:
        return id(self.module)

    def likelihood(self, group: Sequence[Any], noise: Any) -> Likelihood:
        own = copy.deepcopy(self.module).double()
        own.raw = self.raw
        return own
