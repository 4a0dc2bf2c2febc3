"""Columns of levels, coded 0, 1, ...: binary and ordinal by a probit, categorical by a softmax.

They have no q. Columns with fewer levels are padded to the most, L, with levels of no mass.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Categorical as Choice
from torch.nn.functional import one_hot, pad
from torch.special import log_ndtr, ndtr, ndtri

from ...data.rows import Rows
from ..marginal import Marginal
from .base import Likelihood
from .predictor import Draws, Predictor
from .quadrature import nodes

_FAR = 200.0
_MOST_LOG_SLOPE = 1.5  # Without a limit, one latent axis would copy a column.


class Levels(Likelihood):
    rate = 0.4
    real: Tensor
    shares: Tensor

    def __init__(self, n_levels: list[int]) -> None:
        super().__init__()
        real = torch.arange(max(2, *n_levels)) < torch.tensor(n_levels)[:, None]
        self.register_buffer("real", real, persistent=False)  # [D, L]
        self.register_buffer("shares", real.double() / real.sum(1, keepdim=True))

    def probabilities(self, mean: Tensor, variance: Tensor) -> Tensor:
        """Of each level, [..., n, D, L], over a normal f."""
        rows = Rows.unknown(mean, mean.size(-2), len(self.real), {})
        values, weights = nodes(self, mean, variance, rows)
        return torch.tensordot(weights, self.law(values, rows).probs.to(mean), 1)

    def spread(self, chances: Tensor) -> Tensor:
        """The expected squared error of the likeliest level."""
        raise NotImplementedError

    def _indicators(self, rows: Rows) -> Tensor:
        found = one_hot(rows.values.long(), self.real.size(1)).to(rows.values)
        return found if rows.observed is None else found * rows.observed[..., None]

    def _count(self, rows: Rows) -> None:
        counts = (self._indicators(rows).sum(0).double() + 0.5) * self.real
        self.shares = counts / counts.sum(1, keepdim=True)

    def predictive(self) -> Predictor:
        return LevelsPredictor(self)


def _codes(chances: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of the code."""
    codes = torch.arange(chances.size(-1)).to(chances)
    mean = chances @ codes
    return mean, (chances @ codes.square() - mean.square()).clamp(min=0)


class LevelsPredictor(Predictor[Levels]):
    def signal(self, f: Tensor, rows: Rows) -> Tensor:
        return _codes(self.likelihood.probabilities(f, torch.zeros_like(f)))[0]

    def moments(self, f: Marginal, rows: Rows) -> tuple[Tensor, Tensor]:
        return _codes(self.likelihood.probabilities(f.mean, f.variance))

    def decode(self, f: Marginal, rows: Rows) -> tuple[Tensor, Tensor]:
        chances = self.likelihood.probabilities(f.mean, f.variance)
        return _codes(chances)[0], self.likelihood.spread(chances)

    def chances(self, draws: Draws, rows: Rows) -> Tensor:
        chances = self.likelihood.probabilities
        parts = (w[..., None, None] * chances(f.mean, f.variance) for f, w in draws)
        return torch.stack([part.sum(0) for part in parts]).sum(0).movedim(-1, 0)

    def predict(self, draws: Draws, rows: Rows) -> tuple[Tensor, Tensor]:
        chances = self.chances(draws, rows).movedim(0, -1)
        return chances.argmax(-1).to(chances), self.likelihood.spread(chances)

    def distances(self, f: Marginal, rows: Rows, offset: Tensor | float) -> Tensor:
        logs = (self.likelihood.probabilities(f.mean, f.variance) + 1e-6).log()
        return -2 * self.likelihood._indicators(rows).flatten(1) @ logs.flatten(1).T

    def surprise(self, f: Marginal, rows: Rows) -> Tensor:
        """The root of the deviance of the observed level."""
        chance = (
            self.likelihood.probabilities(f.mean, f.variance) * self.likelihood._indicators(rows)
        ).sum(-1)
        return (-2 * chance.clamp(1e-300, 1).log()).sqrt()


class Ordinal(Levels):
    """P(y_nj <= k) = Phi(cut_jk - slope_j f_nj). With two levels, this is the binary probit."""

    def __init__(self, n_levels: list[int]) -> None:
        super().__init__(n_levels)
        self.raw_cuts = nn.Parameter(torch.zeros_like(self.shares[:, 1:]))
        self.raw_slope = nn.Parameter(torch.zeros_like(self.shares[:, 0]))
        self._place_cuts()

    def _place_cuts(self) -> None:
        cuts = math.sqrt(2) * ndtri(self.shares.cumsum(1)[:, :-1].clamp(max=1 - 1e-9))
        self.raw_cuts.data.copy_(torch.cat([cuts[:, :1], cuts.diff().clamp(min=1e-3).log()], 1))

    def start(self, rows: Rows, noise: float | None = None) -> Rows:
        self._count(rows)
        self._place_cuts()
        mean, variance = (part.to(rows.values) for part in _codes(self.shares))
        return rows.holding(
            rows.masked((rows.values - mean) / (variance + 0.05).sqrt()), rows.observed
        )

    def _cuts(self) -> tuple[Tensor, Tensor]:
        """The L + 1 ends of each column's levels, and its slope."""
        cuts = torch.cat([self.raw_cuts[:, :1], self.raw_cuts[:, 1:].exp()], 1).cumsum(1)
        cuts = pad(torch.where(self.real[:, 1:], cuts, _FAR), (0, 1), value=_FAR)
        slope = (_MOST_LOG_SLOPE * (self.raw_slope / _MOST_LOG_SLOPE).tanh()).exp()
        return pad(cuts, (1, 0), value=-_FAR), slope

    def law(self, f: Tensor, rows: Rows) -> Any:
        return Choice(Ordinal.probabilities(self, f, torch.zeros_like(f)), validate_args=False)

    def log_density(self, f: Tensor, rows: Rows) -> Tensor:
        (cuts, slope), codes = self._cuts(), rows.values.long()
        columns = torch.arange(len(cuts), device=codes.device)
        low, high = (cuts[columns, codes + end] - slope * f for end in (0, 1))
        left = low + high < 0  # The left tail is the accurate one.
        low, high = log_ndtr(torch.where(left, low, -high)), log_ndtr(torch.where(left, high, -low))
        return rows.masked(high + (-(low - high).expm1()).log()).sum(-1)

    def probabilities(self, mean: Tensor, variance: Tensor) -> Tensor:
        cuts, slope = self._cuts()
        ends = (cuts - (slope * mean)[..., None]) / (1 + slope**2 * variance).sqrt()[..., None]
        return ndtr(ends).diff().to(mean)

    def spread(self, chances: Tensor) -> Tensor:
        mean, variance = _codes(chances)
        return variance + (mean - chances.argmax(-1)).square()


class Categorical(Levels):
    """P(y_nj = k) is the softmax of bias_jk + f_njk, with one function f for each level."""

    places: Tensor

    def __init__(self, n_levels: list[int]) -> None:
        super().__init__(n_levels)
        self.bias = nn.Parameter(torch.zeros_like(self.shares))
        places = self.real.flatten().cumsum(0).view_as(self.real) - 1
        self.register_buffer("places", places, persistent=False)

    def n_outputs(self, n_columns: int) -> int:
        return int(self.real.sum())

    def start(self, rows: Rows, noise: float | None = None) -> Rows:
        self._count(rows)
        self.bias.data.copy_(self.shares.log().where(self.real, 0))
        values = (self._indicators(rows) - self.shares.to(rows.values))[:, self.real] * math.sqrt(2)
        if rows.observed is None:
            return rows.holding(values)
        observed = rows.observed[..., None].expand(-1, *self.real.shape)[:, self.real]
        return rows.holding(values * observed, observed)

    def _logits(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        logits = (mean[..., self.places] + self.bias.to(mean)).where(self.real, -_FAR)
        return logits, variance.expand_as(mean)[..., self.places]

    def law(self, f: Tensor, rows: Rows) -> Any:
        return Choice(Categorical.probabilities(self, f, torch.zeros_like(f)), validate_args=False)

    def expect(self, mean: Tensor, variance: Tensor, rows: Rows) -> Tensor:
        """A lower bound in closed form: Knowles and Minka's, tilted by the softmax of the means."""
        logits, variance = self._logits(mean, variance)
        tilt = logits.softmax(-1)
        total = (logits + (0.5 - tilt) * variance).logsumexp(-1)
        total = total + (tilt.square() * variance).sum(-1) / 2
        return rows.masked((logits * self._indicators(rows)).sum(-1) - total).sum(-1).double()

    def probabilities(self, mean: Tensor, variance: Tensor) -> Tensor:
        """An approximation: the logits shrink as in MacKay's formula for two levels."""
        logits, variance = self._logits(mean, variance)
        pooled = (logits.softmax(-1) * variance).sum(-1, keepdim=True)
        return (logits / (1 + math.pi / 4 * pooled).sqrt()).softmax(-1) * self.real

    def spread(self, chances: Tensor) -> Tensor:
        return (1 - chances.amax(-1)).clamp(min=0)
