"""What the rest of the package asks of a likelihood, with quadrature as the default answer."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...data.rows import Rows
from ..draws import Generator, normal_like, normal_points, seeded
from ..inducing import Inducing
from ..marginal import Marginal
from ..sites import CellSites, Reduce, Sites

#: Draws of f at [K, n] draws of X, in groups, each with its weights [K, n]. They add up to 1.
Draws = Iterable[tuple[Marginal, Tensor]]
_FROM_THE_LAW = (
    *("rate", "log_density", "expect", "expected_log_density", "sites", "refit", "restriction"),
    *("log_marginal", "signal", "decode", "moments", "predict", "probabilities", "surprise"),
    *("sample", "generate", "complete"),
)
_LONGEST_MOVE = 3.0  # of f towards one raw cell. Newton's step on an exponential link overshoots.


class Likelihood(nn.Module):
    """A subclass needs only ``law``, for cells that are independent given f.

    Its parameters are trained with the kernel's. Every other method has a default, which a
    subclass may replace by a closed form. Overriding ``law`` brings the defaults back.
    """

    n_nodes = 12  #: of Gauss-Hermite quadrature
    rate = 0.5  #: the longest natural step; below 1 unless the sites are a bound
    #: Whether it takes the table's own values. By default it does if its law is not over all reals.
    raw: bool | None = None
    layer: Any = None  #: the class of layer that it needs, if not the plain one
    ignores_odd_cells = False  #: if so, the starts do too
    refits = False  #: whether training should call ``refit`` now and then, besides at its end
    arrays = 14  #: the size of the rows, roughly, that a step holds at once
    kind: str | None = None  #: of the noise across columns, if there is any noise
    gain: Tensor | None = None  #: how the columns' precisions differ, [D]

    def law(self, f: Tensor, rows: Rows) -> Any:
        """The torch distribution of each cell given f, [..., n, D]."""
        raise NotImplementedError

    def __init_subclass__(cls) -> None:
        lawless = [base for base in cls.__mro__ if getattr(base, "law", None) is Likelihood.law]
        for name in _FROM_THE_LAW if "law" in vars(cls) else ():
            inherited = next((base for base in cls.__mro__ if name in vars(base)), cls)
            if inherited is not cls and getattr(inherited, "law", None) not in (
                None,
                Likelihood.law,
            ):
                setattr(cls, name, getattr(lawless[0], name))

    def n_outputs(self, n_columns: int) -> int:
        """How many functions f the columns need."""
        return n_columns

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

    def _nodes(self, mean: Tensor, variance: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """Values of f, [nodes, ..., n, D], and their weights."""
        size, law = mean.size(-1), self.law(mean, rows)
        apart = not law.event_shape and law.batch_shape[-1:] == (size,)
        nodes, weights = (p.to(mean) for p in (_hermite(self.n_nodes) if apart else _cloud(size)))
        nodes = nodes.view(len(nodes), *[1] * (mean.dim() - 1), -1)
        return mean + (variance + 1e-12).sqrt() * nodes, weights

    def log_density(self, f: Tensor, rows: Rows) -> Tensor:
        """log p(y_n | f_n) of each row's observed cells, [..., n]."""
        law = self.law(f, rows)
        if not law.event_shape:
            if rows.observed is None:
                return law.log_prob(rows.values).sum(-1)
            seen = rows.observed > 0
            cells = rows.values.where(seen, _stand_in(law, rows.values))
            return law.log_prob(cells).where(seen, 0).sum(-1)
        if rows.observed is not None:
            raise ValueError(
                f"{type(self).__name__}.law is of whole rows, so it cannot take missing values: "
                "give a law of cells, or override log_density"
            )
        return law.log_prob(rows.values)

    def expect(self, mean: Tensor, variance: Tensor, rows: Rows) -> Tensor:
        """E log p(y_n | f_n), [..., n], for independent normal f."""
        values, weights = self._nodes(mean, variance, rows)
        return torch.tensordot(weights.double(), self.log_density(values, rows).double(), 1)

    def expected_log_density(self, f: Marginal, rows: Rows) -> Tensor:
        """E log p(y_n | f_n), or a lower bound on it: [..., n], in float64."""
        return self.expect(f.mean, f.variance, rows)

    def sites(self, f: Marginal, rows: Rows) -> Sites:
        """The Gaussian observations with the same gradients in f's moments (Khan and Lin, 2017).

        Where the likelihood is not concave, the precision is taken as 0.
        """
        with torch.enable_grad():
            mean, variance = (m.expand_as(f.mean).detach() for m in (f.mean, f.variance))
            total = self.expect(mean.requires_grad_(), variance.requires_grad_(), rows).sum()
            slopes, bend = torch.autograd.grad(total, (mean, variance))
        least = slopes.abs() / _LONGEST_MOVE if self.raw else 0
        return CellSites((-2 * bend).clamp(min=least), self.gain, f.mean, slopes)

    def refit(
        self, survey: list[tuple[Marginal, Rows]], n_rows: int, free: bool, reduce: Reduce
    ) -> Inducing | None:
        """Set what has a closed form, from draws of f at ``n_rows`` different rows.

        Until it is ``free``, it must not take structure away from the latent space.
        Returns the inducing guide in f's new coordinates, if those have changed.
        """
        return None

    # New rows.

    def proxy(self, rows: Rows) -> Rows:
        """The rows as roughly standardised numbers, for the starts."""
        if not self.raw:
            return rows
        values = rows.values.asinh() / (1 if rows.observed is None else rows.observed)
        values = values - values.nanmean(0)
        return rows.holding(
            (values / values.square().nanmean(0).sqrt()).nan_to_num(), rows.observed
        )

    def distances(self, f: Marginal, rows: Rows, offset: Tensor | float) -> Tensor:
        """Roughly -2 log p of each row at each of f's inputs, plus ``offset``: [n, inputs]."""
        if not self.raw:
            return 10 * misfits(rows.values - offset, rows.observed, f.mean, f.variance)
        like = rows[torch.zeros(len(f.a), dtype=torch.long, device=f.a.device)]
        return deviances(rows.values, rows.observed, *self.moments(f, like))

    def rough_deviances(self, f: Marginal, rows: Rows, offset: Tensor | float) -> Tensor:
        """The same with f integrated out, where ``distances`` holds its doubt against it."""
        return self.distances(f, rows, offset)

    def restriction(self, rows: Rows) -> Any:
        """What keeps the part of a change in f, [n, Q, D], that rows with gaps can see."""
        return None

    def log_marginal(self, f: Marginal, rows: Rows) -> Tensor:
        """A lower bound on log E p(y_n | f_n): the tightest that the likelihood has."""
        return self.expected_log_density(f, rows)

    def signal(self, f: Tensor, rows: Rows) -> Tensor:
        """Each cell's mean, given values of f."""
        return self.law(f, rows).mean

    def decode(self, f: Marginal, rows: Rows) -> tuple[Tensor, Tensor]:
        """The mean and variance, over f, of each cell's mean."""
        values, weights = self._nodes(f.mean, f.variance, rows)
        means = self.signal(values, rows)
        mean = torch.tensordot(weights, means, 1)
        return mean, torch.tensordot(weights, (means - mean).square(), 1)

    def moments(self, f: Marginal, rows: Rows) -> tuple[Tensor, Tensor]:
        """The mean and variance of each cell."""
        (mean, variance), (values, weights) = (
            self.decode(f, rows),
            self._nodes(f.mean, f.variance, rows),
        )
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
        with seeded(generator, f.device):
            return self.law(f, rows).sample().to(f)

    def generate(self, f: Marginal, rows: Rows, generator: Generator) -> Tensor:
        """Independent rows from the predictive distribution."""
        values = f.mean + f.variance.sqrt() * normal_like(f.mean, f.mean.shape, generator)
        return self.sample(values, rows, generator)

    def complete(self, f: Marginal, rows: Rows, generator: Generator) -> Tensor:
        """One draw of what each cell would be if it were missing, given the row's others."""
        return self.generate(f, rows, generator)


@torch.no_grad()
def _stand_in(law: Any, like: Tensor) -> Tensor:
    """A value for the gaps, well inside the support: a masked NaN would poison the gradients."""
    zero = like.new_zeros(())
    try:
        support = law.support
        while hasattr(support, "base_constraint"):
            support = support.base_constraint
        if getattr(support, "is_discrete", False):
            return zero + getattr(support, "lower_bound", 0)
        return torch.distributions.transform_to(support)(zero).to(like)
    except NotImplementedError:  # The law names no support.
        return zero


@cache
def _hermite(count: int) -> tuple[Tensor, Tensor]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return torch.tensor(nodes), torch.tensor(weights / weights.sum())


@cache
def _cloud(size: int) -> tuple[Tensor, Tensor]:
    """Fixed points, for a law that ties several functions together: an approximation."""
    half = normal_points(16, size)
    half = half / half.square().mean(0).sqrt()
    return torch.cat([half, -half]), half.new_full((32,), 1 / 32)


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
    first: Any = 0
    second: Any = 0
    for mean, variance, weights in groups:
        first = first + (weights[..., None] * mean).sum(0)
        second = second + (weights[..., None] * (mean.square() + variance)).sum(0)
    return first, (second - first.square()).clamp(min=0)
