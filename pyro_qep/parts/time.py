"""A Markov prior over time, and its chain guide."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyro
import torch
from pyro.distributions import TorchDistribution
from torch import Tensor, nn
from torch.distributions import constraints

from ..data.by_row import bursts
from ..data.rows import Rows
from ..distributions import radial
from ..linalg import Banded, shift
from .draws import normal_like
from .effects import APART, purpose
from .latents import LOWEST_Q, Latents, Plate
from .shape import Shape

_FIRST_STEPS = 8  # gaps that a time scale starts at
_LEAST_NUGGET = 1e-5
_FAR = 60.0
_MOST_READINGS = 4
_JUDGED_ROWS = 5000


def in_order(time: Tensor, sequence: Tensor) -> tuple[Tensor, Tensor]:
    """The order by sequence and time, and each row's gap in it: infinite at a first row."""
    order = time.argsort(stable=True)
    order = order[sequence[order].argsort(stable=True)]
    gaps = time[order].diff().masked_fill(sequence[order].diff() != 0, math.inf)
    return order, torch.cat([time.new_full((1,), math.inf), gaps])


def _depth(time: Tensor, sequence: Tensor) -> int:
    """How many earlier rows a row depends on: those of two times, if that is few.

    Two readings a moment apart give a place, but no speed.
    """
    count = bursts(time.cpu().numpy(), sequence.cpu().numpy()).max() + 1
    readings = round(len(time) / count)
    return 2 * readings if readings <= _MOST_READINGS else 2


def _taps(gaps: Tensor, log_time_scale: Tensor, raw_nugget: Tensor, depth: int) -> Tensor:
    """[1 + depth, n, Q]: each row's innovation, given the ``depth`` rows before it."""
    kept = (1 - _LEAST_NUGGET) * (-raw_nugget).sigmoid()
    last = (math.sqrt(3) * gaps.clamp(max=1e100)[:, None] / log_time_scale.exp()).clamp(max=_FAR)
    steps = [last.roll(lag, 0) for lag in range(depth)]
    # Correlations of the rows i < j places back. Each turn conditions all on the earliest one.
    pairs = {(i, j): sum(steps[i + 1 : j], steps[i]) for j in range(depth + 1) for i in range(j)}
    left = {pair: kept * (1 + apart) * (-apart).exp() for pair, apart in pairs.items()}
    left |= {(i, i): torch.ones_like(left[0, 1]) for i in range(depth + 1)}
    slopes = {}
    for k in range(depth, 0, -1):
        for j in range(k):
            slopes[j, k] = left[j, k] / left[k, k]
            for i in range(j + 1):
                left[i, j] = left[i, j] - left[i, k] * slopes[j, k]
    taps = [left[0, 0].rsqrt()]
    for k in range(1, depth + 1):
        taps.append(-torch.stack([tap * slopes[j, k] for j, tap in enumerate(taps)]).sum(0))
    return torch.stack(taps)


def _steps(time: Tensor, sequence: Tensor) -> Tensor:
    gaps = in_order(time, sequence)[1]
    return gaps[(gaps > 0) & gaps.isfinite()]


def _merits(X: Tensor, gaps: Tensor, log_time_scale: Tensor, depth: int) -> Tensor:
    """The Gaussian chain's log density of each axis of X [n, Q], with its best white noise."""
    taps = _taps(gaps, log_time_scale, torch.linspace(-8, 4, 7).to(X), depth)[:, :, None]
    earlier = torch.stack([shift(X, lag) for lag in range(depth + 1)])
    innovations = (earlier[..., None] * taps).sum(0)
    return (taps[0].log() - innovations.square() / 2).sum(0).amax(-1)


@dataclass
class Chain:
    """Row t's standard innovation is sum_k taps[k, t] x_(t - k), for rows in time ``order``."""

    order: Tensor
    gaps: Tensor
    taps: Tensor  # [1 + depth, n, Q]
    q: Tensor

    def sorted(self, rows: Tensor) -> Tensor:
        return rows[..., self.order, :].double()

    def unsorted(self, rows: Tensor) -> Tensor:
        return rows[..., self.order.argsort(), :]

    def innovations(self, X: Tensor) -> Tensor:
        return sum(tap * shift(X, lag) for lag, tap in enumerate(self.taps))  # type: ignore[return-value]

    def _arguments(self, squares: Tensor) -> tuple[Any, ...]:
        size = self.taps.size(-1)
        return squares.clamp(min=1e-30).log(), size, self.q, radial.log_variance(size, self.q)

    def log_density(self, squares: Tensor) -> Tensor:
        """Of each row given those before it, [..., n], from its innovation's squared length."""
        return radial.log_density(*self._arguments(squares)) + self.taps[0].log().sum(-1)

    def weights(self, squares: Tensor) -> Tensor:
        """The precisions [n, 1] of the Gaussians that touch it there: small at a jump."""
        return radial.weight(*self._arguments(squares)).detach()[:, None]

    def times(self, weights: Tensor, X: Tensor) -> Tensor:
        """The precision of that Gaussian chain, times X."""
        pulls = weights * self.innovations(X)
        return sum(shift(tap * pulls, -lag) for lag, tap in enumerate(self.taps))  # type: ignore[return-value]

    def bands(self, weights: Tensor) -> Tensor:
        """Its entries between rows t + k and t, like ``taps``."""
        taps = self.taps.detach()
        lags = range(len(taps))
        terms = [[shift(weights * taps[j] * taps[j - k], -j) for j in lags[k:]] for k in lags]
        return torch.stack([torch.stack(part).sum(0) for part in terms])


class TimeLatents(Latents):
    """Each axis is a second-order Markov process with unit variance and a time scale of its own.

    A row's mean and variance given the two before it are those of a Matern 3/2 process with a
    little white noise. Its innovation is q-exponential, with one radius for all axes, so that a
    sequence can jump. Sequences are independent. Tied rows differ by the white noise alone.

    A row's ``local`` parameters are a Gaussian observation of it, and the guide is the posterior
    of the chain given those.
    """

    exchangeable = alike = independent = False
    by_row: tuple[str, ...] = ("time", "sequence")
    time: Tensor
    sequence: Tensor

    def __init__(
        self, n_rows: int, n_axes: int, time: Tensor, sequence: Tensor | None, **options: Any
    ) -> None:
        super().__init__(n_rows, n_axes, **options)
        if time.shape != (n_rows,) or not time.isfinite().all():
            raise ValueError(f"time must be {n_rows} finite numbers")
        self.register_buffer("time", time.double().clone())
        self.register_buffer("sequence", (0 * time if sequence is None else sequence).long())
        step = _steps(self.time, self.sequence).median().nan_to_num(1.0)
        self.log_time_scale = nn.Parameter((_FIRST_STEPS * step).log().expand(n_axes).clone())
        self.raw_nugget = nn.Parameter(torch.full_like(self.log_time_scale, -4.0))

    def side(self, index: Tensor | slice) -> dict[str, Tensor]:
        return {"time": self.time[index], "sequence": self.sequence[index]}

    def _on_its_own(self, rows: Rows) -> TorchDistribution:
        return self.row_prior(rows)

    def refuse(self, feature: str) -> None:
        raise ValueError(f"time and sequence cannot go with {feature}")

    def shuffled(self, generator: np.random.Generator) -> np.ndarray:
        """Runs of it are windows, each of which is then treated as a sequence of its own."""
        order = in_order(self.time, self.sequence)[0].cpu().numpy()
        return np.roll(order, generator.integers(self.n_rows))

    def guide_shape(self) -> Shape:
        return Shape(2, LOWEST_Q)

    def _ordered(self, rows: Rows) -> tuple[Tensor, Tensor]:
        if "time" not in rows.side:
            raise ValueError("a model with time takes only the rows that it was made for")
        return rows.keep("order", None, lambda: in_order(rows.side["time"], rows.side["sequence"]))

    def chain(self, rows: Rows) -> Chain:
        order, gaps = self._ordered(rows)
        depth = rows.keep("depth", None, lambda: _depth(rows.side["time"], rows.side["sequence"]))
        taps = _taps(gaps, self.log_time_scale, self.raw_nugget, depth)
        return Chain(order, gaps, taps, self.q())

    def start(self, coordinates: Tensor, spread: float, rows: Rows) -> tuple[Tensor, Tensor]:
        """Also start each axis's time scale from whichever size of gap makes it likeliest.

        Between gaps of very different sizes the bound is flat, so training would not get there.
        """
        local, lengthscale = super().start(coordinates, spread, rows)
        if self.log_time_scale.requires_grad and "time" in rows.side:
            seen = torch.as_tensor(rows.count, device=local.device).expand(len(rows)) > 0
            side = rows.side["time"][seen], rows.side["sequence"][seen]
            order, gaps = in_order(*side)
            X = local[seen, : self.n_axes][order[:_JUDGED_ROWS]].double()
            scales = self.log_time_scale.data
            asked = (_FIRST_STEPS * _steps(self.time, self.sequence)).log() - scales[0]
            moves = range(int(asked.max()), int(asked.min()) - 1, -1) if len(asked) else [0]
            tried = scales[0] + scales.new_tensor(moves)
            merits = torch.stack([_merits(X, gaps[: len(X)], one, _depth(*side)) for one in tried])
            scales.copy_(tried[merits.argmax(0)])
        return local, lengthscale

    def adapted(self, chain: Chain, X: Tensor, slope: Tensor, information: Tensor) -> Chain:
        """The chain, given its rows' log likelihoods' slopes and curvatures at X, in time order."""
        return chain

    def remember(self, chain: Chain) -> None:
        """Keep what the training rows' last chain tells the user."""

    def within(self, plate: Plate, rows: Rows) -> Plate:
        return (
            nullcontext() if rows.scale == 1 or purpose() else pyro.poutine.scale(scale=rows.scale)
        )

    def prior(self, rows: Rows) -> Any:
        return self.row_prior(rows) if purpose() == APART else ChainPrior(self.chain(rows))

    def guide(self, local: Tensor, q: Shape, rows: Rows) -> Any:
        loc, log_scale = local.chunk(2, -1)
        seen = torch.as_tensor(rows.count, device=loc.device).reshape(-1, 1) > 0
        return ChainGuide(self.chain(rows), loc, seen * (-2 * log_scale).exp())

    def draw(self, local: Tensor, normal: Tensor, q: Shape, rows: Rows) -> tuple[Tensor, Tensor]:
        guide = self.guide(local, q, rows)
        X = guide.from_normal(normal)
        return X.to(local), guide.log_prob(X)


class _OverRows(TorchDistribution):
    arg_constraints = {}  # noqa: RUF012
    support = constraints.independent(constraints.real, 2)
    has_rsample = True

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        super().__init__(torch.Size(), chain.taps.shape[1:], validate_args=False)

    def from_normal(self, normal: Tensor) -> Tensor:
        raise NotImplementedError

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.from_normal(
            normal_like(self.chain.taps, self._extended_shape(sample_shape), None)
        )

    def _factored(self, bands: Tensor) -> Banded:
        """The axes are independent, so one banded matrix holds them end to end."""
        return Banded(bands.mT.flatten(1))

    def _by_axis(self, task: Any, rows: Tensor) -> Tensor:
        return task(rows.mT.flatten(-2)).view(rows.mT.shape).mT


class ChainPrior(_OverRows):
    has_rsample = False

    def log_prob(self, value: Tensor) -> Tensor:
        chain = self.chain
        return chain.log_density(chain.innovations(chain.sorted(value)).square().sum(-1)).sum(-1)

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        chain, size = self.chain, self.event_shape[1]
        normal = normal_like(chain.taps, self._extended_shape(sample_shape), None)
        log_t = normal.square().sum(-1, keepdim=True).log()
        X = normal * radial.push_factor(log_t, chain.q, radial.log_variance(size, chain.q))
        for t, (own, *earlier) in enumerate(chain.taps.unbind(1)):
            past = sum(tap * X[..., t - lag, :] for lag, tap in enumerate(earlier[:t], 1))
            X[..., t, :] = (X[..., t, :] - past) / own
        return chain.unsorted(X)


class ChainGuide(_OverRows):
    """N(P^-1 (precision loc), P^-1), where P is the weighted chain's precision plus the rows' own.

    Gradients flow along the draws alone: the score's mean is zero, so it is left out.
    """

    def __init__(self, chain: Chain, loc: Tensor, precision: Tensor) -> None:
        super().__init__(chain)
        self.precision = chain.sorted(precision)
        self.pull, own = self.precision * chain.sorted(loc), self.precision.detach()
        self.weights = torch.ones_like(own[:, :1])
        for last in (True,) if chain.q == 2 else (False, False, True):
            bands = chain.bands(self.weights)
            bands[0] += own
            self.matrix = self._factored(bands)
            self.centre = self._by_axis(self.matrix.solve, self.pull.detach())
            if not last:  # Weigh each step by its size, with a rough allowance for its doubt.
                doubt = 1 / (self.weights + own / chain.taps.detach().square().sum(0))
                self.weights = chain.weights((chain.innovations(self.centre) ** 2 + doubt).sum(-1))

    @property
    def mean(self) -> Tensor:
        return self.chain.unsorted(self.centre)

    def from_normal(self, normal: Tensor) -> Tensor:
        offset = self._by_axis(self.matrix.color, self.chain.sorted(normal))
        half = self.centre + offset / 2  # A draw moves by P^-1 (d pull - dP half).
        moved = self.pull - self.chain.times(self.weights, half) - self.precision * half
        moved = self._by_axis(self.matrix.solve, moved - moved.detach())
        return self.chain.unsorted(self.centre + offset + moved)

    def log_prob(self, value: Tensor) -> Tensor:
        chain, offset = self.chain, self.chain.sorted(value) - self.centre
        steps = replace(chain, taps=chain.taps.detach()).innovations(offset)
        squares = self.weights * steps.square() + self.precision.detach() * offset.square()
        return self.matrix.log_roots.sum() - (squares + radial.LOG_2PI).sum((-2, -1)) / 2
