"""What a likelihood says of new rows, with quadrature of its law as the default answer."""

from collections.abc import Callable, Iterable
from typing import Generic, Protocol, TypeVar

import torch
from torch import Tensor

from ...data.rows import Rows
from ..draws import Generator, normal_like
from ..marginal import Marginal
from .quadrature import HasLaw, nodes

#: Draws of f at [K, n] draws of X, in groups, each with its weights [K, n]. They add up to 1.
Draws = Iterable[tuple[Marginal, Tensor]]


class HasCells(HasLaw, Protocol):
    raw: bool | None

    def sample(self, f: Tensor, rows: Rows, generator: Generator) -> Tensor: ...


Cells = TypeVar("Cells", bound=HasCells, covariant=True)


class Predictor(Generic[Cells]):
    """``Likelihood.predictive`` gives one. A subclass replaces methods by closed forms."""

    def __init__(self, likelihood: Cells) -> None:
        self.likelihood = likelihood

    def distances(self, f: Marginal, rows: Rows, offset: Tensor | float) -> Tensor:
        """Roughly -2 log p of each row at each of f's inputs, plus ``offset``: [n, inputs]."""
        if not self.likelihood.raw:
            return 10 * misfits(rows.values - offset, rows.observed, f.mean, f.variance)
        like = rows[torch.zeros(len(f.a), dtype=torch.long, device=f.a.device)]
        return deviances(rows.values, rows.observed, *self.moments(f, like))

    def rough_deviances(self, f: Marginal, rows: Rows, offset: Tensor | float) -> Tensor:
        """The same with f integrated out, where ``distances`` holds its doubt against it."""
        return self.distances(f, rows, offset)

    def restriction(self, rows: Rows) -> Callable[[Tensor], Tensor] | None:
        """What keeps the part of a change in f, [n, Q, D], that rows with gaps can see."""
        return None

    def signal(self, f: Tensor, rows: Rows) -> Tensor:
        """Each cell's mean, given values of f."""
        return self.likelihood.law(f, rows).mean

    def residuals(self, f: Marginal, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """The signal; the added noise, with its conditional means in the gaps; their variances.

        All are 0 where cells are not a signal plus noise.
        """
        zeros = torch.zeros_like(rows.values)
        return zeros, zeros, zeros

    def scatter(self, f: Marginal) -> Tensor | None:
        """The typical covariance, [D, D], of rows about f's mean, if they have added noise."""
        return None

    def decode(self, f: Marginal, rows: Rows) -> tuple[Tensor, Tensor]:
        """The mean and variance, over f, of each cell's mean."""
        values, weights = nodes(self.likelihood, f.mean, f.variance, rows)
        means = self.signal(values, rows)
        mean = torch.tensordot(weights, means, 1)
        return mean, torch.tensordot(weights, (means - mean).square(), 1)

    def moments(self, f: Marginal, rows: Rows) -> tuple[Tensor, Tensor]:
        """The mean and variance of each cell."""
        mean, variance = self.decode(f, rows)
        values, weights = nodes(self.likelihood, f.mean, f.variance, rows)
        own = self.likelihood.law(values, rows).variance
        return mean, variance + torch.tensordot(weights, own, 1)

    def predict(self, draws: Draws, rows: Rows) -> tuple[Tensor, Tensor]:
        """The mean and variance, [n, D], that each cell would have if it were missing."""
        return mix((*self.moments(f, rows), weights) for f, weights in draws)

    def chances(self, draws: Draws, rows: Rows) -> Tensor:
        """The probability of each of L levels in each cell, [L, n, D]; L is 0 without levels."""
        return rows.values.new_zeros(0, *rows.values.shape)

    def surprise(self, f: Marginal, rows: Rows) -> Tensor:
        """Each cell's distance from its fit, in typical deviations."""
        mean, variance = self.moments(f, rows)
        return (rows.values - mean).abs() / variance.sqrt()

    def generate(self, f: Marginal, rows: Rows, generator: Generator) -> Tensor:
        """Independent rows from the predictive distribution."""
        values = f.mean + f.variance.sqrt() * normal_like(f.mean, f.mean.shape, generator)
        return self.likelihood.sample(values, rows, generator)

    def complete(self, f: Marginal, rows: Rows, generator: Generator) -> Tensor:
        """One draw of what each cell would be if it were missing, given the row's others."""
        return self.generate(f, rows, generator)


def deviances(values: Tensor, observed: Tensor | None, mean: Tensor, variance: Tensor) -> Tensor:
    """-2 log N(values_n; mean_a, variance_a) over the observed cells, [n, a], up to a constant."""
    observed = torch.ones_like(values) if observed is None else observed
    left = torch.cat([values.square() * observed, values * observed, observed], -1)
    right = [1 / variance, -2 * mean / variance, mean.square() / variance + variance.log()]
    return left @ torch.cat(right, -1).T.to(left)


def misfits(values: Tensor, weights: Tensor | None, mean: Tensor, variance: Tensor) -> Tensor:
    """E sum_j weights_nj (values_nj - f_aj)^2, [n, a], up to each row's constant."""
    weights = torch.ones_like(values[:1]) if weights is None else weights
    return torch.addmm(weights @ (mean.square() + variance).T, values * weights, mean.T, alpha=-2)


def mix(groups: Iterable[tuple[Tensor, Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """The mean and variance of a mixture, from its parts' means, variances and weights."""
    first = second = torch.zeros(())
    for mean, variance, weights in groups:
        first = first + (weights[..., None] * mean).sum(0)
        second = second + (weights[..., None] * (mean.square() + variance)).sum(0)
    return first, (second - first.square()).clamp(min=0)
