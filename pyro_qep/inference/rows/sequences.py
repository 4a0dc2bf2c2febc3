"""Inference for new rows under a prior over time: an iterated Kalman smoother in banded form.

Sequences do not depend on one another's company. The cost is linear in the rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.ndimage import distance_transform_cdt
from torch import Tensor
from torch.linalg import vecdot

from ...data.table import Table, read
from ...distributions.radial import LOG_2PI
from ...linalg import Banded
from ...lvm import QEPLVMGuide, Run
from ...parts import Rows
from ...parts.draws import normal_like
from ...parts.time import Chain, TimeLatents
from .embed import Embedder, RowPosterior
from .integrals import Integral, RowEmbedder, gaussian_nodes
from .predict import cells

_STEPS = 12
_FIRST_REACH, _SETTLED = 32, 0.1  # in rows, and in the filled values' spreads
_ADAPTING = range(1, _STEPS - 1, 2)  # First the rows leave their own modes, and last they settle.


@dataclass
class SequencePosterior(RowPosterior):
    """``precision`` is that of each row's marginal. The rest is in time order."""

    chain: Chain
    matrix: Banded
    squares: Tensor  # of the innovations, expected

    def draw(self, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        normal = normal_like(self.mean, (self.mean.numel(),), generator)
        offset = self.chain.unsorted(self.matrix.color(normal).view_as(self.mean))
        return self.mean + offset, self.matrix.log_roots.sum() - (normal**2 + LOG_2PI).sum() / 2


@dataclass
class _Together(Integral):
    posterior: SequencePosterior

    def draw(self, generator: torch.Generator) -> Tensor:
        return self.posterior.draw(generator)[0]


def _factored(chain: Chain, weights: Tensor, information: Tensor) -> Banded:
    """The chain's precision plus each row's own [n, Q, Q], with a row's axes side by side."""
    size = information.size(-1)
    bands = information.new_zeros((len(chain.taps) - 1) * size + 1, *information.shape[:2])
    bands[::size] = chain.bands(weights)
    for k in range(size):
        bands[k, :, : size - k] += information.diagonal(-k, -2, -1)
    return Banded(bands.flatten(1))


def _covariances(matrix: Banded, chain: Chain) -> tuple[Tensor, Tensor]:
    """Each row's covariance, and its innovation's total variance, by a backward recursion."""
    width, count, size = chain.taps.shape
    taps = chain.taps.cpu().numpy()
    depth = width - 1
    columns = np.zeros((count, width * size, size))  # of L, from each row's diagonal block down
    for axis in range(size):
        columns[:, axis : axis + depth * size + 1, axis] = matrix.tril[:, axis::size].T
    roots = np.linalg.inv(columns[:, :size])
    gains = -(columns[:, size:] @ roots).mT
    own = roots.mT @ roots
    joint, later = np.zeros((2, width * size, width * size))  # of rows t to t + depth
    marginals = np.empty_like(own)
    diagonals = np.zeros((count + depth, width, width, size))
    for t in range(count - 1, -width, -1):
        joint[:] = 0
        joint[size:, size:] = later[:-size, :-size]
        if t >= 0:
            joint[:size, size:] = cross = gains[t] @ joint[size:, size:]
            joint[size:, :size] = cross.T
            marginal = own[t] + cross @ gains[t].T  # Any asymmetry from rounding would grow.
            joint[:size, :size] = marginals[t] = (marginal + marginal.T) / 2
        diagonals[t + depth] = joint.reshape(width, size, width, size).diagonal(0, 1, 3)
        joint, later = later, joint
    variance = np.einsum("jtq,tjkq,ktq->t", taps[::-1], diagonals[:count], taps[::-1])
    return torch.tensor(marginals).to(chain.taps), torch.tensor(variance).to(chain.taps)


def _beside_the_prior(run: Run, **how: str) -> Tensor:
    """The chain is not a term of single rows, so it enters through its banded precision."""
    return run.by_row([name for name in run.sites if name != "X"], **how)


def _filled(embedder: Any, rows: Rows, found: RowPosterior) -> tuple[Tensor, Tensor]:
    return cells(embedder, rows, embedder.integrate(rows, found, "bound"))


class SequenceEmbedder(Embedder):
    latents: TimeLatents
    ties_rows = True

    def blocks(self, n_rows: int) -> Iterator[slice]:
        yield slice(0, n_rows)

    def around_gaps(self, table: Table) -> np.ndarray | None:
        """Windows around the rows with gaps, widened until the filled values stop moving."""
        gaps = np.isnan(read(table.source, slice(None)))
        if not (holed := gaps.any(1)).any():
            return np.arange(1)
        order = np.lexsort((table.side["time"], table.side["sequence"]))
        distance, reach, last = distance_transform_cdt(~holed[order]), _FIRST_REACH, np.inf
        while 4 * len(near := np.sort(order[distance <= reach])) < len(table):
            mean, std = (part[gaps[near]] for part in self.over(table.subset(near), _filled))
            if (abs(mean - last) <= _SETTLED * std).all():
                return near
            reach, last = 2 * reach, mean
        return None

    def runs(self, rows: Rows) -> list[tuple[slice, Rows]]:
        parts = list(super().blocks(len(rows)))
        return rows.keep("runs", None, lambda: [(part, rows[part]) for part in parts])

    def _by_run(self, task: Any, rows: Rows, *tensors: Tensor) -> list[Tensor]:
        found = [task(*(t[part] for t in tensors), some) for part, some in self.runs(rows)]
        return [torch.cat(parts) for parts in zip(*found, strict=True)]

    def _evidence(self, X: Tensor, variance: Tensor, rows: Rows) -> tuple[Tensor, ...]:
        """Each row's expected log likelihood, its gradient, and its Gauss-Newton matrix."""
        matrices, tangents = self.information(X, variance, rows)
        matrices += self.prior.own_information(self.run, X, variance, rows)
        with torch.enable_grad():
            value = _beside_the_prior(self.run(X.requires_grad_(), rows, tangents, variance))
            return value.detach(), torch.autograd.grad(value.sum(), X)[0], sum(matrices)  # type: ignore[return-value]

    @torch.no_grad()
    def adapt(self, table: Table, index: Any) -> None:
        """Let latents that adapt hear what these training rows say at their guide's mean."""
        latents: Any = self.latents
        rows = table.rows(index.cpu().numpy() if isinstance(index, Tensor) else index, self.like)
        X = latents.guide(self.guide.locals(rows), self.guide.q, rows).mean
        said = self._by_run(self._evidence, rows, X, torch.full_like(X, 1e-2))
        latents.adopt(rows, X, *said[1:])

    def placed(self, table: Table) -> list[np.ndarray]:
        """The training rows' means and deviations. The latents keep the rest."""

        def task(_: Embedder, rows: Rows, found: Any) -> tuple[Tensor, Tensor]:
            self.latents.remember(found.chain)
            return found.mean, found.std

        return self.over(table, task)

    def draws(
        self, rows: Rows, moments: np.ndarray, generator: torch.Generator
    ) -> Iterator[tuple[Tensor, Tensor]]:
        posterior = self.infer(rows)
        while True:
            yield posterior.draw(generator)

    def _likelihoods(self, X: Tensor, rows: Rows) -> Tensor:
        runs = (self.run(X[group].contiguous(), rows) for group in self.groups(X))
        return torch.cat([_beside_the_prior(run, scoring="importance") for run in runs])

    def _missed(self, X: Tensor, matrix: Tensor, rows: Rows) -> list[Tensor]:
        variance = 1 / (1 + matrix.diagonal(dim1=-2, dim2=-1))
        prior = self.prior.precision(self.run, X, variance, rows)
        return [self._missed_curvature(X, matrix + prior, rows).diag_embed()]

    @torch.no_grad()
    def infer(self, given: Rows) -> SequencePosterior:
        """Gauss-Newton steps. A row whose quadratic model fails is damped in the next one."""
        chain = self.latents.chain(given)
        rows, sequence = given[chain.order], chain.gaps.isinf().cumsum(0) - 1
        X, std = self._by_run(lambda some: vars(self.optimise(some, 2)).values(), rows)[:2]
        variance, damping = std.square(), torch.zeros_like(X[:, :1])
        weights, doubt = torch.ones_like(damping), torch.zeros_like(X[:, 0]) + X.size(1)
        value, slope, information = self._by_run(self._evidence, rows, X, variance)
        # A chain that adapts does not hold an unused axis in place, so its true curvature must.
        missed = self._by_run(self._missed, rows, X, information)[0] if self.latents.adapts else 0
        for step in range(_STEPS):
            own = information + missed
            if step in _ADAPTING:
                chain = self.latents.adapted(chain, X, slope, own)
            own = own + (damping * own.diagonal(dim1=-2, dim2=-1)).diag_embed()
            pull = slope - chain.times(weights, X)
            move = _factored(chain, weights, own).solve(pull.flatten()).view_as(X)
            new = self._by_run(self._evidence, rows, X + move, variance)
            bend = vecdot(move, (own @ move[..., None]).squeeze(-1)) / 2
            short = ~(new[0] - value > vecdot(slope, move) - 1.5 * bend - 0.02)
            damping = torch.where(short[:, None], 4 * damping + 0.5, damping / 2)
            steps = (chain.innovations(X + move) ** 2 - chain.innovations(X) ** 2) * weights / 2
            gain = torch.zeros_like(value).index_add_(0, sequence, new[0] - value - steps.sum(-1))
            better = (gain > 0)[sequence]
            for old, fresh in zip((X, value, slope, information), (X + move, *new), strict=True):
                old[better] = fresh[better]
            if step % 3 == 2:
                covariance, doubt = _covariances(_factored(chain, weights, information), chain)
                weights = chain.weights(chain.innovations(X).square().sum(-1) + doubt)
                variance = 1 / torch.linalg.inv(covariance).diagonal(dim1=-2, dim2=-1)
                value, slope, information = self._by_run(self._evidence, rows, X, variance)
        information += self._by_run(self._missed, rows, X, information)[0]
        matrix = _factored(chain, weights, information)
        covariance, doubt = _covariances(matrix, chain)
        squares, back = chain.innovations(X).square().sum(-1) + doubt, chain.order.argsort()
        std, precision = covariance.diagonal(dim1=-2, dim2=-1).sqrt(), torch.linalg.inv(covariance)
        return SequencePosterior(X[back], std[back], precision[back], chain, matrix, squares)

    @torch.no_grad()
    def integrate(self, rows: Rows, posterior: Any, scoring: str) -> Integral:
        """Each row's share of its sequence's evidence lower bound, whatever ``scoring`` is."""
        X, chain = gaussian_nodes(posterior)[0], posterior.chain
        parts = [self._likelihoods(X[:, part], some) for part, some in self.runs(rows)]
        entropy = ((LOG_2PI + 1) / 2 - posterior.matrix.log_roots.to(X)).view_as(X[0]).sum(-1)
        latent = (chain.log_density(posterior.squares) + entropy)[chain.order.argsort()]
        weights = torch.full_like(X[..., 0], 1 / len(X))
        return _Together(torch.cat(parts, 1).mean(0) + latent, X, weights, posterior)


def embedder_for(guide: QEPLVMGuide, anchors: Tensor) -> RowEmbedder | SequenceEmbedder:
    return (RowEmbedder if guide.model.latents.independent else SequenceEmbedder)(guide, anchors)
