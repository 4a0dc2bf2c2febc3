"""What the q-exponential likelihoods share: a shape, a size, and a frame across the columns."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ...data.rows import Rows
from ...distributions import MultivariateQExponential, radial
from ..draws import Generator, normal_like
from ..inducing import Inducing, inducing
from ..marginal import Marginal
from ..shape import LEARN, Shape, check_q
from ..sites import Reduce
from ..slot import Slot
from . import covariance
from .base import Likelihood
from .frames import ByColumn, Dense, Frame, LowRank, Shared
from .gaps import Seen
from .predictor import Predictor, deviances, misfits

LOWEST_Q = 0.02
Arguments = tuple[Tensor, radial.Size, Tensor, Tensor]


class Noise(Likelihood):
    """y = signal + unit-scaled q-exponential noise. A subclass says which cells share a radius.

    For q <= 2 the log density is convex in the squared radius r, so by Jensen's inequality its
    value at E r is a lower bound on its expectation.

    The parameter is the noise's typical variance, that of the ``"process"`` scaling. The true
    variance grows without limit as q falls, and learning it beside q would crawl along a ridge.

    :param kind: ``"shared"``, ``"column"`` or ``"full"``; with ``"auto"``, ``refit`` chooses.
    :param floor: added to each cell's expected square. That only lowers the bound, and it keeps
        the noise above zero when a table can be fitted exactly.
    """

    rate = 1.0
    kinds: tuple[str, ...] = ("shared", "column", "full")
    coupling: str

    def __init__(
        self, n_columns: int, q: float | str = LEARN, *, kind: str = "shared", floor: float = 1e-6
    ) -> None:
        super().__init__()
        check_q(q)
        if kind not in ("auto", *self.kinds):
            raise ValueError(
                f"noise={kind!r} cannot go with coupling={self.coupling!r}, which takes "
                f"{', '.join(map(repr, ('auto', *self.kinds)))}"
            )
        self.n_columns, self.floor, self.q = n_columns, floor, Shape(q, LOWEST_Q)
        self.kinds = self.kinds if kind == "auto" else (kind,)
        self.refits = self.kinds != ("shared",)
        self.log_typical = nn.Parameter(torch.tensor(math.log(0.1), dtype=torch.float64))
        self.slot = Slot(Shared(), ByColumn, LowRank, Dense)

    @property
    def frame(self) -> Frame:
        return self.slot.value

    @property
    def gain(self) -> Tensor | None:  # type: ignore[override]
        return self.frame.gains

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.frame.kind if len(self.kinds) > 1 else self.kinds[0]

    @property
    def sizes_signal(self) -> bool:  # type: ignore[override]
        return isinstance(self.frame, Dense)

    def shape(self) -> Tensor:
        return self.q()

    def start(self, rows: Rows, noise: float | None = None) -> Rows:
        if noise is not None:
            self.log_typical.data.fill_(math.log(noise))
        return super().start(rows)

    def typical(self) -> Tensor:
        return self.log_typical.exp() + self.floor

    def variance(self) -> Tensor:
        """sigma^2: the noise variance or, where the columns differ, its geometric mean."""
        raise NotImplementedError

    def variances(self) -> Tensor:
        """Each column's noise variance, [D]."""
        return (self.variance() * self.frame.variances()).expand(self.n_columns)

    def law(self, f: Tensor, rows: Rows) -> Any:
        return self._law(self.frame.decode(f))

    def _law(self, signal: Tensor) -> Any:
        root = self.frame.color(torch.eye(self.n_columns).to(self.log_typical))
        matrix = self.variance() * root.T @ root
        return MultivariateQExponential(signal, q=self.q(), scaling="unit", scale_matrix=matrix)

    def see(self, rows: Rows) -> Seen:
        return rows.keep(id(self), self.frame, lambda: self.frame.see(rows))

    # A subclass pools the cells' squares into radii, and gives the density of those.

    def pool(self, cells: Tensor) -> Tensor:
        raise NotImplementedError

    def log_bound(self, squares: Tensor, rows: Rows) -> Tensor:
        """The log density of each row, [..., n], at pooled squares in the frame's coordinates."""
        raise NotImplementedError

    def weights(self, squares: Tensor, rows: Rows) -> Tensor:
        """The precision of the Gaussian that touches it there, [..., n, 1 or D]."""
        raise NotImplementedError

    def squares(self, f: Marginal, rows: Rows) -> Tensor:
        """Their expectation."""
        return self._pooled(self.see(rows).residual(f.mean).square() + f.variance, rows)

    def push(self, normal: Tensor) -> Tensor:
        """Turn standard normal draws, [..., D], into white noise."""
        raise NotImplementedError

    def _pooled(self, cells: Tensor, rows: Rows) -> Tensor:
        mask = self.see(rows).mask
        cells = cells if self.gain is None else cells * self.gain.to(cells.dtype)
        return self.pool(cells if mask is None else cells * mask)

    def expected_log_density(self, f: Marginal, rows: Rows) -> Tensor:
        return self.log_bound(self.squares(f, rows), rows)

    def log_density(self, f: Tensor, rows: Rows) -> Tensor:
        return self.log_bound(self._pooled(self.see(rows).residual(f).square(), rows), rows)

    def condition(self, f: Marginal, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """A normal guide of f given the row itself: its mean and variance, and the bound it gives.

        At q = 2 it is the posterior, and the bound is exact, unless gaps meet correlations.
        """
        seen, mean, variance = self.see(rows), f.mean, f.variance
        residual = seen.residual(mean)
        squares = self._pooled(residual.square(), rows)
        for _ in range(1 if self.q.gaussian and seen.mask is rows.observed else 3):
            weights = self.weights(squares, rows) * (1 if self.gain is None else self.gain)
            weights = weights if seen.mask is None else weights * seen.mask
            shrink = 1 / (1 + weights * f.variance)
            pull = weights * shrink * (residual + mean - f.mean)
            mean, variance = f.mean + f.variance * pull, f.variance * shrink
            residual = seen.residual(mean)
            squares = self._pooled(residual.square() + variance, rows)
        divergence = (pull.square() * f.variance + (shrink - 1 - shrink.log())).sum(-1) / 2
        return mean, variance, self.log_bound(squares, rows) - divergence

    def log_marginal(self, f: Marginal, rows: Rows) -> Tensor:
        return self.condition(f, rows)[2]

    @torch.no_grad()
    def refit(
        self, survey: list[tuple[Marginal, Rows]], n_rows: int, free: bool, reduce: Reduce
    ) -> Inducing | None:
        free = free or self.frame.kind == "full"
        kinds = self.kinds if free or "full" not in self.kinds else self.kinds[:-1] or ("column",)
        if kinds == ("shared",) or n_rows < 4:
            return None
        old, before = survey[0][0].inducing, self.frame
        found = self._residuals(survey, n_rows, reduce)
        self.slot.value, variance = self._adjusted(*covariance.estimate(found, kinds))
        change = variance.log() - self.log_typical
        if self.log_typical.requires_grad:
            self.log_typical.add_(change)
        eye = torch.eye(len(old.mean), dtype=old.mean.dtype, device=old.mean.device)
        precision = torch.lerp(eye, old.precision, (-change).exp())
        return inducing(self.frame.encode(before.decode(old.mean)), precision, self.gain)

    def _adjusted(self, frame: Frame, variance: Tensor) -> tuple[Frame, Tensor]:
        """By default each direction has the noise, and the prior variance, that it has shown."""
        return frame, variance

    def _residuals(
        self, survey: list[tuple[Marginal, Rows]], n_rows: int, reduce: Reduce
    ) -> covariance.Residuals:
        typical, frame, size = self.log_typical.exp(), self.frame, self.n_columns
        errors, parts = [], []
        for f, rows in survey:
            seen, weights = self.see(rows), self.weights(self.squares(f, rows), rows)
            gaps = size - torch.as_tensor(rows.count).to(typical).expand(len(rows))
            weights = (weights * typical * (gaps < size)[:, None]).to(f.a.dtype)
            errors.append(frame.decode(seen.residual(f.mean)) * weights.sqrt())
            counted = (weights if seen.mask is None else weights * seen.mask).expand(-1, size)
            unsure, rest = (counted * f.variance).sum(0), typical * seen.unseen(size)
            rest = rest.diag() if rest.dim() == 1 and isinstance(frame, Dense) else rest
            missed = weights.mean(-1) @ (f.prior - f.a.square().sum(-1)).clamp(min=0)
            totals = gaps.new_tensor(len(rows)), gaps.square().sum(), gaps.sum(), missed.to(gaps)
            counts = torch.stack(totals)
            parts.append((rest, unsure.double(), counts))
        rest, unsure, counts = reduce([sum(p) for p in zip(*parts, strict=True)])  # type: ignore[misc]
        count, squares, gaps, missed = counts
        guide, n_table = survey[0][0].inducing, survey[0][1].n_table
        values, vectors = torch.linalg.eigh(guide.precision)
        seen_by = (values - 1).clamp(min=0) * typical
        root = vectors * (seen_by / n_table).sqrt()
        return covariance.Residuals(
            torch.cat(errors),
            rest,
            unsure,
            frame.decode(root.T @ guide.mean),
            count,
            max(n_rows * float(1 - gaps / count / size), 2.0),
            float(squares / count),
            self.floor,
            frame,
            reduce,
            covariance.Evidence(frame.decode(guide.mean), seen_by, missed * n_table / count),
        )

    def sample(self, f: Tensor, rows: Rows, generator: Generator) -> Tensor:
        white = self.push(normal_like(f, f.shape, generator))
        return self.frame.decode(f) + self.frame.color(white)

    def predictive(self) -> Predictor:
        return NoisePredictor(self)


AnyNoise = TypeVar("AnyNoise", bound=Noise, covariant=True)


class NoisePredictor(Predictor[AnyNoise]):
    @property
    def frame(self) -> Frame:
        return self.likelihood.frame

    def _typical(self) -> Tensor:
        return self.likelihood.typical() * self.frame.variances()

    def distances(self, f: Marginal, rows: Rows, offset: Tensor | float) -> Tensor:
        """A row with gaps is compared cell by cell, as if the noise had no correlations."""
        frame = self.frame
        values = rows.values - frame.decode(offset) if isinstance(offset, Tensor) else rows.values
        gain = None if frame.gains is None else frame.gains.to(values)[None]
        if rows.observed is None:
            found = misfits(frame.encode(values), gain, f.mean, f.variance)
        else:
            whole = rows.observed.all(-1)
            weights = (rows.observed / frame.variances()).to(values)
            found = misfits(values, weights, *self.decode(f, rows))
            found[whole] = misfits(frame.encode(values[whole]), gain, f.mean, f.variance)
        return found.div_(self.likelihood.typical())

    def rough_deviances(self, f: Marginal, rows: Rows, offset: Tensor | float) -> Tensor:
        """Few cells leave a row free to lie where f is in doubt, so that doubt must count."""
        if rows.observed is None:
            return self.distances(f, rows, offset)
        values = rows.values - (self.frame.decode(offset) if isinstance(offset, Tensor) else 0)
        mean, variance = self.decode(f, rows)
        found = deviances(values, rows.observed, mean, variance + self._typical())
        whole = rows.observed.all(-1)
        if whole.any():
            found[whole] = self.distances(f, Rows(values[whole]), 0.0)
        return found

    def restriction(self, rows: Rows) -> Callable[[Tensor], Tensor] | None:
        return self.likelihood.see(rows).restriction()

    def signal(self, f: Tensor, rows: Rows) -> Tensor:
        return self.frame.decode(f)

    def residuals(self, f: Marginal, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        signal = self.frame.decode(f.mean)
        seen = self.likelihood.see(rows)
        unseen = torch.zeros_like(signal)
        if rows.observed is not None:
            unseen = (1 - rows.observed) * seen.variances() * self.likelihood.typical()
        return signal, seen.fill(rows.values - signal), unseen

    def scatter(self, f: Marginal) -> Tensor:
        """That of the noise, and of f's own doubt."""
        eye = torch.eye(self.likelihood.n_columns).to(f.mean)
        noise = self.frame.color(eye) * self.likelihood.typical().sqrt()
        root = torch.cat([noise, self.frame.decode(eye * f.variance.mean(0).sqrt())])
        return root.T @ root

    def decode(self, f: Marginal, rows: Rows) -> tuple[Tensor, Tensor]:
        return self.frame.decode(f.mean), self.frame.decode_variance(f.variance.expand_as(f.mean))

    def moments(self, f: Marginal, rows: Rows) -> tuple[Tensor, Tensor]:
        mean, variance = self.decode(f, rows)
        return mean, variance + self.likelihood.variances()

    def surprise(self, f: Marginal, rows: Rows) -> Tensor:
        """Each cell's error given the row's other errors, (P e)_j / sqrt(P_jj).

        Correlated noise leaves a cell far less room than its own variance suggests. The floor is
        not added, since the fit has already counted it in the noise's own directions.
        """
        frame = self.frame
        errors = self.likelihood.see(rows).fill(rows.values - frame.decode(f.mean))
        typical = self.likelihood.log_typical.exp()
        doubt = torch.minimum(frame.relative(f.variance.expand_as(f.mean)), typical)
        return frame.weigh(errors).abs() / (frame.precisions() * (typical + doubt)).sqrt()

    def generate(self, f: Marginal, rows: Rows, generator: Generator) -> Tensor:
        first, second = normal_like(f.mean, (2, *f.mean.shape), generator)
        signal = self.frame.decode(f.mean + f.variance.sqrt() * first)
        return signal + self.frame.color(self.likelihood.push(second))
