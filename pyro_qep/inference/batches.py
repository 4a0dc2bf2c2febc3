"""Which rows, and which normal draws, each step uses. Both depend on the seed and step alone."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..lvm.rows import Rows
from .table import Table
from .workers import Workers


@dataclass
class Batch:
    index: Tensor | slice  # this worker's rows
    rows: Rows
    normal: Tensor  # [n, Q]
    scale: float  # table rows over batch rows, all workers together


class Batches:
    """Passes come in pairs with the same batches and opposite draws.

    The first-order noise of a row's gradient then cancels in its momentum, at no cost.
    """

    def __init__(
        self, table: Table, batch_size: int, origin: Tensor, seed: int, workers: Workers
    ) -> None:
        self.table, self.origin, self.seed = table, origin, seed
        self.per_pass = math.ceil(len(table) / batch_size)
        self.own = workers.shard(len(table))
        self._whole = table.rows(self.own, origin) if self.per_pass == 1 else None
        self._order: tuple[int, list[np.ndarray]] = (-1, [])
        self._generator = torch.Generator("cuda" if origin.is_cuda else "cpu")

    def normal(self, count: int, key: int, sign: int = 1) -> Tensor:
        self._generator.manual_seed((self.seed * 1_000_003 + key) % 2**32)
        shape, device = (count, len(self.origin)), self.origin.device
        return (
            sign * torch.randn(shape, generator=self._generator, device=device, dtype=torch.float32)
        ).to(self.origin)

    def __getitem__(self, step: int) -> Batch:
        number, position = divmod(step, self.per_pass)
        pair, sign = number // 2, 1 - 2 * (number % 2)
        key = pair * self.per_pass + position
        if self._whole is not None:
            return Batch(
                self.own, self._whole, self.normal(len(self.table), key, sign)[self.own], 1
            )
        if self._order[0] != pair:
            order = np.random.default_rng([self.seed, pair]).permutation(len(self.table))
            self._order = pair, np.array_split(order, self.per_pass)
        chosen = np.sort(self._order[1][position])
        mine = slice(*np.searchsorted(chosen, [self.own.start, self.own.stop]))
        return Batch(
            torch.from_numpy(chosen[mine]).to(self.origin.device),
            self.table.rows(chosen[mine], self.origin),
            self.normal(len(chosen), key, sign)[mine],
            len(self.table) / len(chosen),
        )
