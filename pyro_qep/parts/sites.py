"""A likelihood as Gaussian observations of f, and the natural-gradient step that they imply.

With precisions w and targets y, the best guide of column j's inducing values has
S_j^-1 = I + sum_n w_nj a_n a_n^T and W_j = S_j sum_n w_nj a_n y_nj. A step moves the natural
parameters a share ``rate`` of the way there.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..data.rows import Rows
from .inducing import Inducing, inducing
from .marginal import Marginal, Tangent

Reduce = Callable[[list[Tensor]], list[Tensor]]


def alone(sums: list[Tensor]) -> list[Tensor]:
    """Add up sums over the workers, when there is only one."""
    return sums


def sum_over_rows(left: Tensor, right: Tensor) -> Tensor:
    """left^T right in float64, averaged over any leading dimensions, which are draws of X."""
    product = (left.mT @ right.to(left.dtype)).double()
    return product if product.dim() == 2 else product.flatten(0, -3).mean(0)


def _spreads(old: Inducing, sums: Tensor, gain: Tensor | None, rate: float) -> Inducing:
    sums.diagonal().add_(1)
    return inducing(old.mean, torch.lerp(old.precision, sums, rate) if rate < 1 else sums, gain)


@dataclass
class RowSites:
    """Complete rows with w_nj = weights_n gain_j, for which the step is exact."""

    weights: Tensor  # [..., n]
    gain: Tensor | None  # [D]; None is all ones
    targets: Rows
    squares: Callable[[Marginal, Rows], Tensor]  # gives E sum_j gain_j (y_j - f_j)^2

    def step(self, a: Tensor, old: Inducing, scale: float, rate: float, reduce: Reduce) -> Inducing:
        weighted, basis = a * (scale * self.weights.to(a.dtype)).unsqueeze(-1), self.targets.basis
        sums, pull = reduce([sum_over_rows(weighted, b) for b in (a, self.targets.scores)])
        new = _spreads(old, sums, self.gain, rate)
        pull = pull if basis is None else pull @ basis.double()
        pull = pull if self.gain is None else pull * self.gain
        if rate < 1:
            pull = torch.lerp(old.times(old.mean), pull, rate)
        return new.with_mean(new.solve(pull))

    def times(self, weight: Tensor) -> "RowSites":
        """With each row counted ``weight`` times, [n]."""
        return replace(self, weights=self.weights * weight)

    def information(self, tangent: Tangent) -> Tensor:
        """The Gauss-Newton matrix of each row's x, [n, Q, Q]."""
        return tangent.gram * self.weights[:, None, None]

    def misfit(self, f: Marginal, rows: Rows) -> Tensor:
        """E sum_j w_nj (y_nj - f_nj)^2 under another f, up to a constant."""
        return self.weights * self.squares(f, rows)


@dataclass
class CellSites:
    """Any w_nj. S_j uses w_nj ~ (row's mean) gain_j, and W takes conjugate-gradient steps."""

    weights: Tensor  # [..., n, D], 0 in the gaps
    gain: Tensor | None  # [D], how the columns' weights differ on the whole
    mean: Tensor  # of f, where the sites touch the likelihood
    slopes: Tensor  # w (y - mean): the likelihood's gradient there
    steps: int = 2

    def step(self, a: Tensor, old: Inducing, scale: float, rate: float, reduce: Reduce) -> Inducing:
        weights = self.weights.to(a.dtype)
        even = (
            weights.new_ones(weights.size(-1)) if self.gain is None else 1 / self.gain.to(weights)
        )
        by_row = (weights @ even * (scale / len(even))).unsqueeze(-1)
        sums, pull = reduce([sum_over_rows(a * by_row, a), scale * sum_over_rows(a, self.slopes)])
        new = _spreads(old, sums, self.gain, rate)

        def curvature(direction: Tensor) -> Tensor:
            (data,) = reduce([scale * sum_over_rows(a, (a @ direction.to(a.dtype)).mul_(weights))])
            return torch.lerp(old.times(direction), data + direction, rate)

        return new.with_mean(
            old.mean + _conjugate(curvature, rate * (pull - old.mean), new.solve, self.steps)
        )

    def times(self, weight: Tensor) -> "CellSites":
        weight = weight[:, None]
        return replace(self, weights=self.weights * weight, slopes=self.slopes * weight)

    def information(self, tangent: Tangent) -> Tensor:
        return (tangent.full * self.weights[:, None]) @ tangent.full.mT

    def misfit(self, f: Marginal, rows: Rows) -> Tensor:
        move = f.mean - self.mean
        return (self.weights * (move.square() + f.variance) - 2 * self.slopes * move).sum(-1)


Sites = RowSites | CellSites


def _conjugate(
    curvature: Callable[[Tensor], Tensor],
    residual: Tensor,
    solve: Callable[[Tensor], Tensor],
    steps: int,
) -> Tensor:
    """A few preconditioned steps towards curvature^-1 residual, each column on its own."""
    move, direction = torch.zeros_like(residual), torch.zeros_like(residual)
    last = torch.ones_like(residual[0])
    for _ in range(steps):
        guess = solve(residual)
        size = (guess * residual).sum(0)
        direction, last = guess + direction * (size / last), size.clamp(min=1e-200)
        image = curvature(direction)
        length = size / (direction * image).sum(0).clamp(min=1e-200)
        move, residual = move + length * direction, residual - length * image
    return move
