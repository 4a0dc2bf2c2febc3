"""Passes over many rows with no gradient, for what has a closed form."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ...lvm import QEPLVMGuide, evaluate
from ...parts import Layer, Marginal, Rows
from .batches import Batches
from .workers import Workers

_BATCH_CELLS, _BATCH_ROWS = 2**22, 2048
_SURVEYED_CELLS, _REPEATED_CELLS = 2**23, 2**19
_SETTLING_ROWS, _MOST_BATCHES = 20_000, 128


class Survey:
    """It reads the table in large batches, however small those of training are."""

    def __init__(self, guide: QEPLVMGuide, batches: Batches, workers: Workers) -> None:
        table, self.guide, self.reduce = batches.table, guide, workers.reduce
        size = min(_BATCH_ROWS, max(_BATCH_CELLS // table.n_columns, 1))
        if math.ceil(len(table) / size) < batches.per_pass:
            batches = Batches(table, size, batches.latents, batches.seed, workers)
        self.batches, self.table = batches, table

    def _draws(self, steps: range) -> Iterator[dict[Layer, tuple[Marginal, Rows]]]:
        """Each layer's f and targets, at the draw of X of each step."""
        whiteners = {layer: layer.mapping.whitener() for layer in self.guide.model.layers}

        def find(layer: Layer, X: Tensor, rows: Rows) -> Marginal:
            return layer.function(X, rows, whiteners[layer])

        for rows, normal in map(self.batches.__getitem__, steps):
            X = self.guide.draw(self.guide.locals(rows), normal, rows)[0]
            yield evaluate(self.guide.model, X, rows, find=find).marginals

    @torch.no_grad()
    def refit(self, turn: int, most_rows: int, free: bool, every: bool = False) -> None:
        """Refit the likelihoods that ask for it, or ``every`` one, on about ``most_rows`` rows.

        A table with fewer is drawn several times. Each ``turn`` has other rows and draws.
        """
        layers = [layer for layer in self.guide.model.layers if every or layer.likelihood.refits]
        if not layers:
            return
        per_pass, n_rows = self.batches.per_pass, len(self.table)
        most_rows = min(most_rows, _SURVEYED_CELLS // self.table.n_columns)
        repeats = min(max(_REPEATED_CELLS // (n_rows * self.table.n_columns), 1), 8)
        count = min(math.ceil(most_rows * per_pass / n_rows), repeats * per_pass)
        first = 2 * per_pass * turn
        draws = list(self._draws(range(first, first + count)))
        seen = sum(draw[layers[0]][1].size for draw in draws[:per_pass])
        for layer in layers:
            layer.refit([draw[layer] for draw in draws], seen, free, self.reduce)

    def mend(self) -> None:
        """Bring the inducing guides and the likelihoods up to latents that have jumped."""
        for turn in range(2):
            self.average(2)
            self.refit(turn, len(self.table), free=False)

    @torch.no_grad()
    def average(self, most_draws: int = 16) -> None:
        """Set the inducing guides from sums averaged over draws of X, for prediction."""
        draws = min(math.ceil(_SETTLING_ROWS / len(self.table) / 2) * 2, most_draws)
        steps = self.batches.per_pass * draws
        for count, draw in enumerate(self._draws(range(0, steps, -(-steps // _MOST_BATCHES)))):
            for layer, pair in draw.items():
                rate = min(1 / (count + 1), layer.likelihood.rate)
                layer.adopt(layer.natural_step(*pair, rate, self.reduce).inducing)
