"""Inference for new rows, with the fitted model held fixed.

Nothing here is random and nothing couples rows, so a row's result does not depend on its company.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vecdot

from ...data.table import Table, blocks
from ...lvm import QEPLVMGuide, Run, evaluate
from ...parts import Layer, Marginal, Rows
from ...parts.draws import normal_like
from ...parts.effects import APART
from ...parts.marginal import Tangent
from .priors import PROBE, prior_of

ROUNDS = 5
_CELLS = 2**19
Tangents = dict[Layer, Tangent]


@dataclass
class RowPosterior:
    mean: Tensor  # [n, Q]
    std: Tensor  # [n, Q], of the mean-field guide
    precision: Tensor  # [n, Q, Q], of a Gaussian that keeps the correlations


Task = Callable[[Any, Rows, RowPosterior], Any]


class Embedder:
    """Maximise each row's bound, with f linearised over the row's posterior.

    A row starts at the best of the ``anchors``, which are latent means of training rows. Each
    round takes a Gauss-Newton matrix, which sets the spreads, and then quasi-Newton steps on the
    mean. The work is in float64.
    """

    steps, settled = 5, 1e-2  #: of a round, and the gain in nats below which it is the last
    ties_rows = False  #: if so, the guide's store does not hold the rows' own moments

    @torch.no_grad()
    def __init__(self, guide: QEPLVMGuide, anchors: Tensor) -> None:
        self.guide, self.model, self.latents = guide, guide.model, guide.model.latents
        self.prior = prior_of(self.model)
        self.like = self.model.origin.double()
        self.held = {layer: layer.hold() for layer in self.model.layers}
        self.anchors, self.share = anchors.to(self.like), guide.typical_share()
        self._maps = [layer.chart(self.anchors, held) for layer, held in self.held.items()]

    @property
    def _width(self) -> int:
        """The numbers in one row's Jacobian, roughly."""
        n_inducing = len(self.model.decoder.inducing)
        return max(len(self.like) * max(n_inducing, self.model.n_columns // 4), 512)

    def blocks(self, n_rows: int) -> Iterator[slice]:
        """Runs of rows small enough for their Jacobians to stay in the processor's cache."""
        return blocks(n_rows, self._width, _CELLS)

    def groups(self, X: Tensor) -> Iterator[slice]:
        """As many of the draws [K, n, Q] at a time as cost about what a full block does."""
        return blocks(len(X), X.size(1) * self._width, 4 * _CELLS)

    def enough_for(self, scoring: str) -> "Embedder":
        """One that places rows no more exactly than that integral needs."""
        return self

    def around_gaps(self, table: Table) -> np.ndarray | None:
        """The rows that it takes to fill the table's gaps; None for all."""
        return None

    def over(self, table: Table, task: Task | None = None) -> list[np.ndarray]:
        """Embed the rows a block at a time, and join the tensors that ``task`` makes of each.

        With no task, those are the rows' means and standard deviations.
        """
        results = []
        for part in self.blocks(len(table)):
            found = self.infer(rows := table.rows(part, self.like))
            sound = (found.mean + found.std.log()).isfinite().all(-1) & rows.squares().isfinite()
            if not sound.all():
                row = part.start + int(sound.int().argmin())
                row = table.side["row"][row] if "row" in table.side else row
                raise ValueError(f"row {row} is too far from the training data to be embedded")
            made = (found.mean, found.std) if task is None else task(self, rows, found)
            results.append([value.cpu().numpy() for value in made])
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def placed(self, table: Table) -> list[np.ndarray]:
        """The training rows' means and deviations."""
        return self.over(table)

    def draws(
        self, rows: Rows, moments: np.ndarray, generator: torch.Generator
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Endless draws of the rows' latents, given their ``moments``, with their log densities."""
        local = torch.tensor(np.hstack([moments[0], np.log(moments[1])])).to(rows.values)
        while True:
            yield self.guide.draw(local, normal_like(local, moments[0].shape, generator), rows)

    def run(
        self, X: Tensor, rows: Rows, tangents: Tangents | None = None, variance: Any = None
    ) -> Run:
        """The model at X. With ``tangents``, the ``variance`` of X is counted as f's."""

        def find(layer: Layer, X: Tensor, rows: Rows) -> Marginal:
            f = layer.function(X, rows, self.held[layer].whitener)
            return f if tangents is None else replace(f, blur=(tangents[layer], variance))

        return evaluate(self.model, X, rows, APART, find)

    def distances(self, rows: Rows) -> Tensor:
        """How badly each anchor explains each row, [n, anchors]."""
        parts = [chart(rows) for chart in self._maps]
        if isinstance(own := self.latents.distances(self.anchors, rows), Tensor):
            parts.append(own)
        return sum(parts[1:], parts[0])

    def information(
        self, X: Tensor, variance: Tensor, rows: Rows, tangents: Tangents | None = None
    ) -> tuple[list[Tensor], Tangents]:
        """Each layer's Gauss-Newton matrix, [n, Q, Q], and its tangent."""
        tangents = tangents or self._tangents(X, rows)
        found = self.run(X, rows, tangents, variance).marginals.items()
        return [x.likelihood.sites(*pair).information(tangents[x]) for x, pair in found], tangents

    def _precision(
        self, X: Tensor, variance: Tensor, rows: Rows, tangents: Tangents | None = None
    ) -> Tensor:
        prior = self.prior.precision(self.run, X, variance, rows)
        return sum(self.information(X, variance, rows, tangents)[0], prior)

    def _tangents(self, X: Tensor, rows: Rows) -> Tangents:
        return {layer: layer.tangent(X, rows, held) for layer, held in self.held.items()}

    @torch.enable_grad()
    def _objective(
        self, X: Tensor, variance: Tensor, rows: Rows, tangents: Tangents | None
    ) -> tuple[Tensor, Tensor]:
        """Each row's bound, and its gradient in the mean."""
        X = X.detach().requires_grad_()
        value = self.run(X, rows, tangents, variance).by_row(variance=variance)
        return value.detach(), torch.autograd.grad(value.sum(), X)[0]

    def _climb(self, X: Tensor, variance: Tensor, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """One round: new means and variances, and each row's gain in nats."""
        tangents = self._tangents(X, rows)
        matrix = self._precision(X, variance, rows, tangents)
        variance = 1 / matrix.diagonal(dim1=-2, dim2=-1)
        objective = partial(self._objective, variance=variance, rows=rows, tangents=tangents)
        inverse, length = torch.linalg.inv_ex(matrix).inverse, torch.ones_like(X[:, :1])
        value, slope = objective(X)
        start = value
        for _ in range(self.steps):
            move = length * (inverse @ slope[..., None]).squeeze(-1)
            new_value, new_slope = objective(X + move)
            inverse = _bfgs_update(inverse, move, slope - new_slope)
            better = (new_value > value + 1e-9)[:, None]
            X, slope = torch.where(better, X + move, X), torch.where(better, new_slope, slope)
            value = torch.where(better[:, 0], new_value, value)
            length = torch.where(better, (2 * length).clamp(max=1), 0.4 * length)
        return X, variance, value - start

    def _missed_curvature(self, X: Tensor, matrix: Tensor, rows: Rows) -> Tensor:
        """What Gauss-Newton leaves off the diagonal: bending of f, and growth of its variance."""
        diagonal = matrix.diagonal(dim1=-2, dim2=-1)
        sites = {x: x.likelihood.sites(*pair) for x, pair in self.run(X, rows).marginals.items()}

        def misfit(X: Tensor) -> Tensor:
            found = self.run(X, rows).marginals.items()
            return torch.stack([sites[layer].misfit(*pair) for layer, pair in found]).sum(0)

        offsets = torch.diag_embed(PROBE * diagonal.rsqrt()).transpose(0, 1)
        points = torch.cat([X[None], X + offsets, X - offsets])
        found = torch.cat([misfit(points[group]) for group in self.groups(points)])
        curvature = (sum(found[1:].chunk(2)) / 2 - found[0]).T * diagonal / PROBE**2
        prior = self.prior.precision(self.run, X, 1 / diagonal, rows).diagonal(dim1=-2, dim2=-1)
        return (curvature + prior - diagonal).clamp(min=0)

    @torch.no_grad()
    def infer(self, rows: Rows) -> RowPosterior:
        """By the guide's store if that can place new rows, and by optimisation if not."""
        if (local := self.guide.store.amortised(rows)) is None:
            return self._by_kind(rows)
        mean, log_std = local.chunk(2, -1)
        precision = ((-2 * log_std).exp() / self.share).diag_embed()
        return self._prior_where_empty(RowPosterior(mean, log_std.exp(), precision), rows)

    def _by_kind(self, rows: Rows) -> RowPosterior:
        """Complete rows apart, since they need no Jacobian of every column."""
        if rows.observed is None or not (whole := rows.observed.all(-1)).any():
            return self.optimise(rows)
        complete = rows[whole]
        found = [self.optimise(complete.holding(complete.values))]
        found += [] if whole.all() else [self.optimise(rows[~whole])]
        back = (~whole).argsort(stable=True).argsort()
        parts = zip(*(vars(one).values() for one in found), strict=True)
        return RowPosterior(*(torch.cat(part)[back] for part in parts))

    @torch.no_grad()
    def optimise(
        self, rows: Rows, rounds: int = ROUNDS, start: Tensor | None = None
    ) -> RowPosterior:
        X = self.anchors[self.distances(rows).argmin(-1)] if start is None else start.clone()
        variance = 1e-2 * self.latents.moments(rows)[1].square()
        moving, some = torch.arange(len(rows), device=X.device), rows
        for _ in range(rounds):
            X[moving], variance[moving], gain = self._climb(X[moving], variance[moving], some)
            moving = moving[gain > self.settled]
            if not len(moving):
                break
            some = some if len(moving) == len(some) else rows[moving]
        matrix = self._precision(X, variance, rows)
        if rounds == ROUNDS:
            matrix += self._missed_curvature(X, matrix, rows).diag_embed()
        std = (self.share * matrix.diagonal(dim1=-2, dim2=-1)).rsqrt()
        return self._prior_where_empty(RowPosterior(X, std, matrix), rows)

    @torch.no_grad()
    def place(self, rows: Rows) -> Tensor:
        """Means and log deviations after one Gauss-Newton step, for rows that will be trained."""
        X, std = self.anchors[self.distances(rows).argmin(-1)], self.latents.moments(rows)[1]
        matrix = self._precision(X, 1e-2 * std.square(), rows)
        variance = 1 / matrix.diagonal(dim1=-2, dim2=-1)
        slope = self._objective(X, variance, rows, None)[1]
        X = X + torch.linalg.solve_ex(matrix, slope).result.nan_to_num(0, 0, 0)
        std = (variance / self.share).sqrt()
        found = self._prior_where_empty(RowPosterior(X, std, matrix), rows)
        return torch.cat([found.mean, found.std.log()], -1)

    def _prior_where_empty(self, posterior: RowPosterior, rows: Rows) -> RowPosterior:
        empty = self.prior.stands_alone(rows)
        if empty.any():
            mean, std = self.latents.moments(rows)
            posterior.mean[empty], posterior.std[empty] = mean[empty], std[empty]
            posterior.precision[empty] = std[empty].pow(-2).diag_embed()
        return posterior


def _bfgs_update(inverse: Tensor, move: Tensor, change: Tensor) -> Tensor:
    """Update each row's inverse Hessian, unless its step met no curvature."""
    curvature = vecdot(move, change)[:, None]
    rho = torch.where(curvature > 1e-8, 1 / curvature, 0)
    image = (inverse @ change.nan_to_num()[..., None]).squeeze(-1)
    half = rho * ((1 + rho * vecdot(change.nan_to_num(), image)[:, None]) / 2 * move - image)
    update = move[..., None] * half[:, None]
    return inverse + update + update.mT
