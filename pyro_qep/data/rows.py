"""Some rows of a table, with what the bounds need to know about them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

Kept = TypeVar("Kept")
EXTRA = "extra."  #: begins the names of a user's own data among the side information


@dataclass(eq=False)
class Rows:
    """``Rows.of(table)`` makes them. ``side`` holds side information by name, [n, ...] each."""

    values: Tensor  # [n, D], with 0 in the gaps
    observed: Tensor | None = None  # [n, D] of ones and zeros; None when there are no gaps
    side: dict[str, Tensor] = field(default_factory=dict)
    index: Tensor | slice | None = None  # where they are in their table; None if they are all of it
    size: int = 0  # rows in the batch, all workers together; by default these
    n_table: int = 0  # rows in the table; by default the batch's
    basis: Tensor | None = None  # [R, D]. In products with W, ``scores`` times it stands in.
    gaps: Tensor | None = None  # [D], the share of each column that the whole table lacks, if known

    def __post_init__(self) -> None:
        self.size = self.size or len(self)
        self.n_table = self.n_table or self.size
        self.scale = self.n_table / max(self.size, 1)
        self._kept: dict[Any, tuple[object, Any]] = {}

    @classmethod
    def unknown(cls, like: Tensor, n_rows: int, n_columns: int, side: dict[str, Tensor]) -> "Rows":
        """Rows that are yet to be drawn."""
        return cls(like.new_zeros(()).expand(n_rows, n_columns), None, side)

    @classmethod
    def of(cls, table: Tensor, gaps: bool | None = None, **side: Tensor | None) -> "Rows":
        """Fill the NaNs, then mask them: a masked NaN would still poison gradients."""
        given = {name: part for name, part in side.items() if part is not None}
        if not (table.isnan().any() if gaps is None else gaps):
            return cls(table, None, given)
        missing = table.isnan()
        return cls(table.masked_fill(missing, 0), (~missing).to(table.dtype), given)

    def __len__(self) -> int:
        return self.values.size(-2)

    def __getitem__(self, index: Tensor | slice) -> "Rows":
        observed = None if self.observed is None else self.observed[index]
        return Rows(self.values[index], observed, {n: p[index] for n, p in self.side.items()})

    def holding(self, values: Tensor, observed: Tensor | None = None) -> "Rows":
        """The same rows, with other columns."""
        return replace(self, values=values, observed=observed, basis=None, gaps=None)

    def select(self, columns: Tensor) -> "Rows":
        """Some of the columns. Workers must agree on whether those have gaps, so the table says."""
        if self.observed is None:
            return self.holding(
                self.values[:, : len(columns)] if self.blank else self.values[:, columns]
            )
        observed, gaps = (
            self.observed[:, columns],
            None if self.gaps is None else self.gaps[columns.cpu()],
        )
        if observed.all() if gaps is None else not gaps.any():
            return self.holding(self.values[:, columns])
        return replace(self.holding(self.values[:, columns], observed), gaps=gaps)

    @property
    def few_gaps(self) -> bool:
        """Whether there are some, but so few that it is quicker to mend them one by one."""
        return self.gaps is not None and bool(self.gaps.mean() < 0.004 and self.gaps.max() < 0.1)

    @property
    def blank(self) -> bool:
        """Whether the values only hold the place of rows that are yet to be drawn."""
        return self.values.stride(-1) == 0

    def masked(self, cells: Tensor) -> Tensor:
        return cells if self.observed is None else cells * self.observed

    def keep(self, slot: object, key: object, make: Callable[[], Kept]) -> Kept:
        """``make()``, which is remembered in ``slot`` for as long as ``key`` is the same object."""
        if slot not in self._kept or self._kept[slot][0] is not key:
            self._kept[slot] = key, make()
        return self._kept[slot][1]

    @cached_property
    def count(self) -> int | Tensor:
        """Observed cells in each row."""
        return self.values.size(-1) if self.observed is None else self.observed.sum(-1).double()

    @cached_property
    def scores(self) -> Tensor:
        """The values in the basis, [n, R], or as they are where there is none."""
        return self.values if self.basis is None else self.values @ self.basis.T

    def squares(self, gain: Tensor | None = None) -> Tensor:
        """Each row's sum of squares, with the columns weighed by ``gain``."""

        def make() -> Tensor:
            if gain is None:
                return torch.linalg.vector_norm(self.values, dim=-1).square()
            return self.values.square() @ gain.to(self.values)

        return self.keep("squares", gain, make)

    def project(self, mean: Tensor) -> Tensor:
        """Y W^T, [n, F]. The last result is kept, as the next step starts by asking for it."""

        def make() -> Tensor:
            narrow = mean.to(self.values.dtype)
            return self.scores @ (narrow if self.basis is None else narrow @ self.basis.T).T

        return self.keep("projection", mean, make)
