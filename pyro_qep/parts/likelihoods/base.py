"""What the rest of the package asks of a likelihood, with quadrature as the default answer."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import pyro
import torch
from pyro.distributions import TorchDistribution
from torch import Tensor, nn
from torch.distributions import constraints

from ..draws import Generator, normal_like
from ..inducing import Inducing
from ..latents import Plate
from ..marginal import Marginal
from ..rows import Rows
from ..sites import CellSites, Reduce, Sites

#: Draws of f at [K, n] draws of X, in groups, each with its weights [K, n]. They add up to 1.
Draws = Iterable[tuple[Marginal, Tensor]]


class Likelihood(nn.Module):
    """A subclass needs only ``law``, for cells that are independent given f.

    Its parameters are trained with the kernel's. Every other method has a default, which a
    subclass may replace by a closed form.
    """

    n_nodes = 12  #: of Gauss-Hermite quadrature
    rate = 0.5  #: the longest natural step; below 1 unless the sites are a bound
    factorises = True  #: over rows, which gaps, minibatches and side information need
    ignores_odd_cells = False  #: if so, the starts do too
    refits = False  #: whether training should call ``refit`` now and then, besides at its end
    arrays = 14  #: the size of the rows, roughly, that a step holds at once
    kind: str | None = None  #: of the noise across columns, if there is any noise
    gain: Tensor | None = None  #: how the columns' precisions differ, [D]

    def law(self, f: Tensor, rows: Rows) -> Any:
        """The torch distribution of each cell given f, [..., n, D]."""
        raise NotImplementedError

    def n_outputs(self, n_columns: int) -> int:
        """How many functions f the columns need."""
        return n_columns

    @staticmethod
    def refuse(feature: str) -> None:
        """Raise a ``ValueError`` if a feature that needs independent rows cannot be had."""

    def shape(self) -> Tensor | None:
        """The noise's q, if it has one."""
        return None

    def variances(self) -> Tensor | float:
        """Each column's noise variance, [D]; NaN if it has none apart from its mean."""
        return math.nan

    def prepare(self, rows: Rows) -> None:
        """Called before training, to set first values from some rows."""

    def start(self, noise: float, rows: Rows) -> None:
        """Called after that, with a guess at the noise variance of the proxy."""

    def encode(self, values: Tensor) -> Tensor:
        """From the table's columns to f's, for a likelihood that hidden layers can use."""
        return values

    # The bound, and the natural step.

    def _nodes(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Values of f, [nodes, ..., n, D], and their weights."""
        nodes, weights = (part.to(mean) for part in _hermite(self.n_nodes))
        return mean + (variance + 1e-12).sqrt() * nodes.view(-1, *[1] * mean.dim()), weights

    def log_density(self, f: Tensor, rows: Rows) -> Tensor:
        """log p(y_n | f_n) of each row's observed cells, [..., n]."""
        return rows.masked(self.law(f, rows).log_prob(rows.values)).sum(-1)

    def expect(self, mean: Tensor, variance: Tensor, rows: Rows) -> Tensor:
        """E log p(y_n | f_n), [..., n], for independent normal f."""
        values, weights = self._nodes(mean, variance)
        return torch.tensordot(weights.double(), self.log_density(values, rows).double(), 1)

    def expected_log_density(self, f: Marginal, rows: Rows) -> Tensor:
        """E log p(y_n | f_n), or a lower bound on it: [..., n], in float64."""
        return self.expect(f.mean, f.variance, rows)

    def bound(self, f: Marginal, rows: Rows) -> tuple[Tensor, Tensor]:
        """The rows' part of the layer's bound, and the part that they share."""
        return self.expected_log_density(f, rows).sum(), -f.inducing.divergence()

    def sites(self, f: Marginal, rows: Rows) -> Sites:
        """The Gaussian observations with the same gradients in f's moments (Khan and Lin, 2017).

        Where the likelihood is not concave, the precision is taken as 0.
        """
        with torch.enable_grad():
            mean, variance = (m.expand_as(f.mean).detach() for m in (f.mean, f.variance))
            total = self.expect(mean.requires_grad_(), variance.requires_grad_(), rows).sum()
            slopes, bend = torch.autograd.grad(total, (mean, variance))
        return CellSites((-2 * bend).clamp(min=0), self.gain, f.mean, slopes)

    def refit(
        self, survey: list[tuple[Marginal, Rows]], n_rows: int, free: bool, reduce: Reduce
    ) -> Inducing | None:
        """Set what has a closed form, from draws of f at ``n_rows`` different rows.

        Until it is ``free``, it must not take structure away from the latent space.
        Returns the inducing guide in f's new coordinates, if those have changed.
        """
        return None

    def observe(self, name: str, f: Marginal, rows: Rows, Y: Tensor | None, plate: Plate) -> Tensor:
        """The Pyro sites of the bound."""
        if Y is not None:
            pyro.factor(f"{name}_inducing", -f.inducing.divergence())
        with plate:
            return pyro.sample(name, BoundedRows(self, f, rows), obs=Y)

    # New rows.

    def proxy(self, rows: Rows) -> Rows:
        """The rows as roughly standardised numbers, for the starts."""
        return rows

    def distances(self, f: Marginal, rows: Rows, offset: Tensor | float) -> Tensor:
        """Roughly -2 log p of each row at each of f's inputs, plus ``offset``: [n, inputs]."""
        return 10 * misfits(rows.values - offset, rows.observed, f.mean, f.variance)

    def restriction(self, rows: Rows) -> Any:
        """What keeps the part of a change in f, [n, Q, D], that rows with gaps can see."""
        return None

    def row_bound(self, f: Marginal, rows: Rows) -> Tensor:
        """What a new row adds to the bound, given its x."""
        return self.expected_log_density(f, rows)

    def log_marginal(self, f: Marginal, rows: Rows) -> Tensor:
        """A lower bound on log E p(y_n | f_n): the tightest that the likelihood has."""
        return self.row_bound(f, rows)

    def signal(self, f: Tensor, rows: Rows) -> Tensor:
        """Each cell's mean, given values of f."""
        return self.law(f, rows).mean

    def decode(self, f: Marginal, rows: Rows) -> tuple[Tensor, Tensor]:
        """The mean and variance, over f, of each cell's mean."""
        values, weights = self._nodes(f.mean, f.variance)
        means = self.signal(values, rows)
        mean = torch.tensordot(weights, means, 1)
        return mean, torch.tensordot(weights, (means - mean).square(), 1)

    def moments(self, f: Marginal, rows: Rows) -> tuple[Tensor, Tensor]:
        """The mean and variance of each cell."""
        (mean, variance), (values, weights) = self.decode(f, rows), self._nodes(f.mean, f.variance)
        return mean, variance + torch.tensordot(weights, self.law(values, rows).variance, 1)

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

    def sample(self, f: Tensor, rows: Rows, generator: Generator) -> Tensor:
        """Cells given values of f."""
        if generator is None:
            return self.law(f, rows).sample()
        seed = torch.randint(2**62, (), generator=generator, device=generator.device)
        with torch.random.fork_rng(devices=[f.device] if f.is_cuda else []):
            (torch.cuda if f.is_cuda else torch.default_generator).manual_seed(int(seed))
            return self.law(f, rows).sample()

    def generate(self, f: Marginal, rows: Rows, generator: Generator) -> Tensor:
        """Independent rows from the predictive distribution."""
        values = f.mean + f.variance.sqrt() * normal_like(f.mean, f.mean.shape, generator)
        return self.sample(values, rows, generator)

    def complete(self, f: Marginal, rows: Rows, generator: Generator) -> Tensor:
        """One draw of what each cell would be if it were missing, given the row's others."""
        return self.generate(f, rows, generator)


@cache
def _hermite(count: int) -> tuple[Tensor, Tensor]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return torch.tensor(nodes), torch.tensor(weights / weights.sum())


def misfits(values: Tensor, weights: Tensor | None, mean: Tensor, variance: Tensor) -> Tensor:
    """E sum_j weights_nj (values_nj - f_aj)^2, [n, a], up to each row's constant."""
    weights = torch.ones_like(values[:1]) if weights is None else weights
    return torch.addmm(weights @ (mean.square() + variance).T, values * weights, mean.T, alpha=-2)


def mix(groups: Iterable[tuple[Tensor, Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """The mean and variance of a mixture, from its parts' means, variances and weights."""
    first: Any = 0
    second: Any = 0
    for mean, variance, weights in groups:
        first = first + (weights[..., None] * mean).sum(0)
        second = second + (weights[..., None] * (mean.square() + variance)).sum(0)
    return first, (second - first.square()).clamp(min=0)


class BoundedRows(TorchDistribution):
    """Rows given X. Draws are the model's; ``log_prob`` is the expected log density over f."""

    arg_constraints = {}  # noqa: RUF012
    support = constraints.real_vector

    def __init__(self, likelihood: Likelihood, f: Marginal, rows: Rows) -> None:
        self.likelihood, self.f, self.rows = likelihood, f, rows
        super().__init__(f.prior.shape, rows.values.shape[-1:], validate_args=False)

    def _expanded(self, shape: Any) -> Marginal:
        return Marginal(self.f.a.expand(*shape, -1), self.f.prior.expand(shape), self.f.inducing)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "BoundedRows":
        return BoundedRows(self.likelihood, self._expanded(batch_shape), self.rows)

    def log_prob(self, value: Tensor) -> Tensor:
        given = Rows.of(value.to(self.f.a))
        rows = self.rows.holding(given.values, given.observed)
        return self.likelihood.expected_log_density(self.f, rows)

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        f = self._expanded(self._extended_shape(sample_shape)[:-1])
        return self.likelihood.sample(f.draw(), self.rows, None)
