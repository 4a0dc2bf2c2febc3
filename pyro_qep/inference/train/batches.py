"""Which rows, and which normal draws, each step uses. Both depend on the seed and step alone."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...data.table import Table
from ...parts import Latents, Rows
from .workers import Workers

_POWER_STEPS = 3


class Batches:
    """``batches[step]`` is this worker's rows of that step, and their normal draws [n, Q].

    Passes come in pairs with the same batches and opposite draws. The first-order noise of a row's
    gradient then cancels in its momentum, at no cost.
    """

    def __init__(
        self, table: Table, batch_size: int, latents: Latents, seed: int, workers: Workers
    ) -> None:
        self.table, self.latents, self.seed, self._reduce = table, latents, seed, workers.reduce
        self.origin = origin = latents.origin
        self.per_pass = math.ceil(len(table) / batch_size)
        self.own = workers.shard(len(table))
        self._whole: Rows | None = None
        self._order: tuple[int, list[np.ndarray]] = (-1, [])
        self._generator = torch.Generator("cuda" if origin.is_cuda else "cpu")
        self._narrow: Rows | None = None

    def widen(self, wide: bool) -> None:
        """Give rows in float64, and so the products over them; or in the model's own dtype."""
        origin = self.latents.origin.double() if wide else self.latents.origin
        if origin.dtype != self.origin.dtype:
            self.origin = origin
            self._whole = self._narrow = None

    def _rows(self, index: slice | np.ndarray, size: int) -> Rows:
        return replace(self.table.rows(index, self.origin, size), gaps=self.table.missing)

    def narrowed(self, rows: Rows, width: int) -> Rows:
        """A wide table with few gaps or none, with about ``width`` leading principal directions.

        W has no more directions than rows, so keeping it in these costs little of the bound,
        and the two largest products of a step shrink.
        """
        holed = rows.observed is not None and not rows.few_gaps
        if self.per_pass > 1 or holed or self.table.n_columns < 3 * width:
            return rows
        if self._narrow is None:
            shape, generator = (self.table.n_columns, width), torch.Generator().manual_seed(0)
            basis = torch.randn(shape, generator=generator, dtype=torch.float32).to(rows.values)
            for _ in range(_POWER_STEPS):
                (image,) = self._reduce([(rows.values.T @ (rows.values @ basis)).double()])
                basis = torch.linalg.qr(image).Q.to(rows.values)
            self._narrow = replace(rows, basis=basis.T)
        return self._narrow

    def normal(self, count: int, key: int, sign: int = 1) -> Tensor:
        self._generator.manual_seed((self.seed * 1_000_003 + key) % 2**32)
        shape, device = (count, len(self.origin)), self.origin.device
        normal = torch.randn(shape, generator=self._generator, device=device, dtype=torch.float32)
        return (sign * normal).to(self.latents.origin)

    def __getitem__(self, step: int) -> tuple[Rows, Tensor]:
        number, position = divmod(step, self.per_pass)
        pair, sign = number // 2, 1 - 2 * (number % 2)
        key = pair * self.per_pass + position
        if self.per_pass == 1:
            if self._whole is None:
                self._whole = self._rows(self.own, len(self.table))
            return self._whole, self.normal(len(self.table), key, sign)[self.own]
        if self._order[0] != pair:
            order = self.latents.shuffled(np.random.default_rng([self.seed, pair]))
            self._order = pair, np.array_split(order, self.per_pass)
        chosen = np.sort(self._order[1][position])
        mine = slice(*np.searchsorted(chosen, [self.own.start, self.own.stop]))
        return self._rows(chosen[mine], len(chosen)), self.normal(len(chosen), key, sign)[mine]
