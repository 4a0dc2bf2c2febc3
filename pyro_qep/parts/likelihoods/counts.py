"""Counts, by a negative binomial with an exposure for each row."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ...data.rows import Rows
from ..marginal import Marginal
from ..sites import CellSites, Sites
from .base import Likelihood
from .predictor import Predictor

_MOST_LOG_SIZE, _MOST_VARIANCE = 7.0, 4.0


def _tilted(logit: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A bound on E softplus(g) for a normal g, and its slopes in the mean and half the variance.

    For any a it is a^2 v / 2 + softplus(m + (1 - 2a) v / 2) (Knowles and Minka, 2011). At
    a = sigmoid(m) it is right to first order in v, and flat enough in a to hold a fixed.
    """
    a = logit.sigmoid()
    tilt, a = a.mul(-2).add_(1), a.square_()
    moved = torch.addcmul(logit, tilt, variance, value=0.5)
    bound, slope = softplus(moved).addcmul_(a, variance, value=0.5), moved.sigmoid_()
    return bound, slope, a.addcmul_(slope, tilt)


class _Rows(torch.autograd.Function):
    """Each row's sum of y g - (y + size) softplus(g), bounded, with few passes over the cells."""

    @staticmethod
    def forward(
        ctx: Any, logit: Tensor, variance: Tensor, size: Tensor, rows: Rows, notes: dict
    ) -> Tensor:
        bound, slope, bend = _tilted(logit, variance)
        trials = rows.masked(rows.values + size)
        slope = torch.addcmul(rows.values, trials, slope, value=-1)
        ctx.save_for_backward(slope, bend.mul_(trials), rows.masked(bound))
        notes["sites"] = slope, bend
        return (rows.values * logit).addcmul_(trials, bound, value=-1).sum(-1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (slope, bend, bound), by_row = ctx.saved_tensors, gradient[..., None]
        by_size = -gradient.flatten() @ bound.flatten(0, -2)
        return slope * by_row, bend * (by_row * -0.5), by_size, None, None


class Counts(Likelihood):
    """y_nj ~ NB(mean = exposure_n rate_j exp(f_nj), variance = mean + mean^2 / size_j).

    It has no q. The side information ``exposure`` is each row's; without it, the exposure is the
    row's total, scaled up for its gaps by the columns' usual shares. A row to be decoded or drawn
    has the typical exposure.

    :param totals: if false, a row without an exposure has 1.
    """

    rate = 0.4
    shares: Tensor
    typical: Tensor
    usual: Tensor
    precisions: Tensor

    def __init__(self, n_columns: int, totals: bool = True) -> None:
        super().__init__()
        ones, self.totals = torch.ones(n_columns, dtype=torch.float64), totals
        self.log_rate, self.log_size = nn.Parameter(0 * ones), nn.Parameter(0 * ones)
        self.register_buffer("shares", ones / n_columns)
        self.register_buffer("typical", ones[0].clone())
        self.register_buffer("usual", 0 * ones)  # of each column's logs
        self.register_buffer("precisions", ones.clone())

    @property
    def gain(self) -> Tensor:  # type: ignore[override]
        return self.precisions

    def exposure(self, rows: Rows) -> Tensor:
        """[n, 1], over the typical one."""

        def make() -> Tensor:
            if "exposure" in rows.side:
                return rows.side["exposure"] / self.typical
            if not self.totals or rows.blank:
                return rows.values.new_ones(len(rows))
            seen = 1.0 if rows.observed is None else rows.observed.double() @ self.shares
            total = rows.values.sum(-1).clamp(min=0.5) / seen / self.typical
            return total.nan_to_num(posinf=1.0)

        return rows.keep("exposure", self.typical, make).to(rows.values)[:, None]

    @torch.no_grad()
    def start(self, rows: Rows, noise: float | None = None) -> Rows:
        values, seen = rows.values.double(), rows.masked(torch.ones_like(rows.values)).double()
        means = (values.sum(0) + 0.1) / seen.sum(0).clamp(min=1)
        self.shares, self.typical = means / means.sum(), torch.ones_like(self.typical)
        self.typical = self.exposure(rows)[seen.any(1)].median().double()
        exposure = self.exposure(rows).double()
        rates = (values.sum(0) + 0.1) / (seen * exposure).sum(0).clamp(min=1e-3)
        excess = (seen * (values - rates * exposure).square() - values).sum(0)
        size = (2 * (seen * (rates * exposure).square()).sum(0) / excess.clamp(min=1e-9)).clamp(
            1, 30
        )
        self.log_rate.copy_(rates.log())
        self.log_size.copy_(size.log())
        self.precisions = rates * size / (rates + size)
        self.usual = (values / exposure).log1p().sum(0) / seen.sum(0).clamp(min=1)
        logs = (rows.values / self.exposure(rows)).log1p() - self.usual.to(rows.values)
        return rows.holding(rows.masked(logs), rows.observed)

    def _size(self, like: Tensor) -> Tensor:
        return self.log_size.clamp(max=_MOST_LOG_SIZE).exp().to(like)

    def _logit(self, f: Tensor, rows: Rows) -> Tensor:
        by_column = (self.log_rate - self._size(self.log_rate).log()).to(f)
        return f + by_column + self.exposure(rows).log()

    def law(self, f: Tensor, rows: Rows) -> Any:
        logits = self._logit(f, rows).clamp(max=30)
        return torch.distributions.NegativeBinomial(
            self._size(f), logits=logits, validate_args=False
        )

    def _constant(self, rows: Rows) -> Tensor:
        """The terms without f. Zeros have none, and the cells of a column repeat a few values."""

        def make() -> tuple[Tensor, ...]:
            row, column = rows.values.nonzero(as_tuple=True)
            pairs = rows.values[row, column].long() * len(self.log_size) + column
            return row, *pairs.unique(return_inverse=True, sorted=False)

        row, pairs, which = rows.keep("pairs", None, make)
        y, size = pairs // len(self.log_size), self._size(self.log_size)[pairs % len(self.log_size)]
        terms = (y + size).lgamma() - size.lgamma() - (y.double() + 1).lgamma()
        return size.new_zeros(len(rows)).index_add(0, row, terms[which])

    def expect(
        self, mean: Tensor, variance: Tensor, rows: Rows, notes: dict | None = None
    ) -> Tensor:
        """A lower bound in closed form."""
        logit = self._logit(mean, rows)
        terms = _Rows.apply(
            logit, variance.expand_as(logit), self._size(mean), rows, {} if notes is None else notes
        )
        return terms + self._constant(rows)

    def expected_log_density(self, f: Marginal, rows: Rows) -> Tensor:
        return self.expect(f.mean, f.variance, rows, f.notes)

    def sites(self, f: Marginal, rows: Rows) -> Sites:
        if "sites" not in f.notes:
            self.expected_log_density(f, rows)
        slope, bend = f.notes["sites"]
        return CellSites(bend, self.gain, f.mean, slope, steps=1)

    def predictive(self) -> Predictor:
        return CountsPredictor(self)


class CountsPredictor(Predictor[Counts]):
    def distances(self, f: Marginal, rows: Rows, offset: Tensor | float) -> Tensor:
        """Between the square roots of counts and of means, each column weighed by its spread."""
        size = self.likelihood._size(f.mean)
        rates = self.likelihood.log_rate.exp().to(f.mean)
        scale = self.likelihood.exposure(rows) * torch.as_tensor(offset).exp()
        weights = rows.masked(4 * scale * size / (size + rates * scale))
        roots = (rows.values / scale).sqrt()
        mean = (rates * f.mean.clamp(max=30).exp()).sqrt()
        return weights @ mean.square().T - 2 * (weights * roots) @ mean.T

    def decode(self, f: Marginal, rows: Rows) -> tuple[Tensor, Tensor]:
        variance = f.variance.clamp(max=_MOST_VARIANCE)
        logit = self.likelihood._logit(f.mean, rows)
        mean = (logit + variance / 2).clamp(max=30).exp() * self.likelihood._size(f.mean)
        return mean, mean.square() * variance.expm1()

    def moments(self, f: Marginal, rows: Rows) -> tuple[Tensor, Tensor]:
        mean, variance = self.decode(f, rows)
        return mean, variance + mean + (mean.square() + variance) / self.likelihood._size(mean)
