"""One mapping with one likelihood, and their Pyro sites."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyro
import torch
from pyro.distributions import TorchDistribution, Unit
from pyro.poutine.runtime import effectful
from torch import Tensor, nn
from torch.distributions import constraints

from .. import kernels
from ..data.rows import Rows
from .effects import APART, purpose
from .inducing import Inducing
from .latents import Plate
from .likelihoods.base import Likelihood
from .mapping import SparseMapping
from .marginal import Marginal, Tangent
from .sites import Reduce, alone
from .weights import WEIGHT, repeated, weighed

_ROWS_A_FEATURE = 40
_LONGEST_MINIBATCH_STEP = 0.5
REFIT_FROM, REFIT_EVERY = 24, 12  # steps
_OWN: Any = {"layer": True}  # marks the sites of a layer


@dataclass
class Held:
    """What stays the same while a fitted layer serves new rows."""

    whitener: Tensor
    slopes: Tensor  # [M, D]: f = k(x, Z) slopes
    gain: Tensor | None

    @cached_property
    def compact(self) -> Tensor:
        weighted = self.slopes if self.gain is None else self.slopes * self.gain.sqrt()
        return torch.linalg.qr(weighted.T).R.T


class Layer(nn.Module):
    """y_n ~ likelihood(f(x_n)), for inputs that are latent or observed.

    The guide of the inducing values has a known optimum, so it is not trained by gradients:
    ``natural_step`` finds a better one and ``adopt`` keeps it.

    :param name: of the Pyro site.
    :param columns: those of the table that this layer explains; by default all.
    :param first: of a row's latents, the first that it reads.
    """

    columns: Tensor | None
    factorises = True  #: over rows, which gaps, minibatches and side information need
    explains_latents = False

    def __new__(cls, mapping: Any = None, likelihood: Any = None, *_: Any, **__: Any) -> "Layer":
        return super().__new__((cls is Layer and getattr(likelihood, "layer", None)) or cls)

    def __init__(
        self,
        mapping: SparseMapping,
        likelihood: Likelihood,
        name: str = "Y",
        columns: list[int] | None = None,
        first: int = 0,
    ) -> None:
        super().__init__()
        self.mapping, self.likelihood, self.name = mapping, likelihood, name
        self.register_buffer("columns", None if columns is None else torch.tensor(columns), False)
        self.reads = slice(first, first + mapping.n_inputs)
        self._offer: tuple[Tensor, Marginal, Rows] | None = None
        self._steps = 0
        self.register_state_dict_pre_hook(Layer.catch_up)

    @staticmethod
    def refuse(feature: str) -> None:
        """Raise a ``ValueError`` if a feature that needs independent rows cannot be had."""

    def targets(self, X: Tensor, rows: Rows) -> Rows:
        """What this layer explains of the rows."""
        if (columns := self.columns) is None:
            return rows
        return rows.keep(id(self), columns, lambda: rows.select(columns))

    def function(self, X: Tensor, rows: Rows | None, whitener: Tensor | None = None) -> Marginal:
        """f at a row's latents."""
        own = X if X.size(-1) == self.mapping.n_inputs else X[..., self.reads]
        return self.mapping(own, rows, whitener)

    def at(self, X: Tensor, rows: Rows) -> tuple[Marginal, Rows]:
        """f at the latents X, and its targets."""
        return self.function(X, rows), self.targets(X, rows)

    @property
    def collapses(self) -> bool:
        """Whether rows are scored after the natural step, which is right where it is exact."""
        return self.likelihood.rate == 1

    def rate(self, rows: Rows) -> float:
        """How far a natural step goes.

        A batch stands for the whole table, so a long step would let the mapping copy its rows, and
        the noise would collapse. A row may count once, or 1/40 of a feature, whichever is more.
        """
        if rows.scale == 1:
            return self.likelihood.rate
        size = rows.size / (_ROWS_A_FEATURE * len(self.mapping.inducing))
        return min(max(1 / rows.scale, min(size, _LONGEST_MINIBATCH_STEP)), self.likelihood.rate)

    @torch.no_grad()
    def natural_step(
        self, f: Marginal, targets: Rows, rate: float | None = None, reduce: Reduce = alone
    ) -> Marginal:
        """The same f, under a better guide of the inducing values. This changes nothing."""
        old = f.detach()
        sites = self.likelihood.sites(old, targets)
        if WEIGHT in targets.side:
            sites = sites.times(targets.side[WEIGHT])
        rate = self.rate(targets) if rate is None else rate
        return replace(f, inducing=sites.step(old.a, f.inducing, targets.scale, rate, reduce))

    def adopt(self, inducing: Inducing) -> None:
        self.mapping.guide.value, self._offer = inducing, None

    def refit(
        self, survey: list[tuple[Marginal, Rows]], n_rows: int, free: bool, reduce: Reduce = alone
    ) -> None:
        """Set the likelihood's closed-form parameters from draws of f at ``n_rows`` rows."""
        if WEIGHT in survey[0][1].side:
            survey = [(f, rows) for f, rows in survey if rows.side[WEIGHT].any()]
            if not survey:
                return
            share = torch.cat([rows.side[WEIGHT] > 0 for _, rows in survey]).double().mean()
            counted, workers = reduce([share, torch.ones_like(share)])
            n_rows = round(n_rows * float(counted / workers))
            survey = [repeated(*pair) for pair in survey]
        if (moved := self.likelihood.refit(survey, n_rows, free, reduce)) is not None:
            self.adopt(moved)

    def forward(self, X: Tensor, rows: Rows, Y: Tensor | None, plate: Plate) -> Tensor:
        """The Pyro sites: score Y, the table that ``rows`` holds, or generate one.

        In training mode a natural step is taken, and where it ``collapses`` Y is scored after it.
        The step is only on offer: it is adopted if an optimiser moves this layer's parameters
        before its next use. So stock ``SVI`` trains the layer, and an evaluation changes nothing.
        """
        rows = rows if Y is None else weighed(rows, self.refuse)
        with nullcontext() if purpose() else self.kernel_drawn():
            f, targets = (
                self.marginal(X, rows, Y is not None, name="marginal"),
                self.targets(X, rows),
            )
            if Y is not None and self.columns is not None:
                Y = targets.values if purpose() else Y[..., self.columns]
            return self.observe(f, targets, Y, plate)

    def kernel_drawn(self) -> AbstractContextManager[None]:
        """The sites of the kernel's priors. ``lvm.evaluate`` enters this itself, if it draws."""
        prefix = "kernel" if self.name == "Y" else f"{self.name}.kernel"
        return kernels.sampled(self.mapping.kernel, prefix)

    @effectful(type="marginal")
    def marginal(self, X: Tensor, rows: Rows, learn: bool) -> Marginal:
        """f at X. ``lvm.evaluate`` answers in its place."""
        self.catch_up()
        f = self.function(X, rows)
        return self._step_on_offer(f, self.targets(X, rows)) if learn else f

    def observe(self, f: Marginal, targets: Rows, Y: Tensor | None, plate: Plate) -> Tensor:
        if Y is not None and purpose() != APART:
            self._once(-f.inducing.divergence(), targets, plate)
        with plate:
            return pyro.sample(self.name, BoundedRows(self, f, targets), obs=Y, infer=_OWN.copy())

    def _once(self, term: Tensor, rows: Rows, plate: Plate) -> None:
        """The inducing values' term. Pyro spreads it over weighted rows, so each has its share."""
        if WEIGHT not in rows.side:
            self.factor("inducing", term)
            return
        total = rows.side[WEIGHT].double().sum() * (1 if purpose() else rows.scale)
        with plate:
            self.factor("inducing", term / total.where(total > 0, 1))

    def factor(self, name: str, term: Tensor) -> None:
        """As ``pyro.factor``, without its checks."""
        unit = Unit(term, has_rsample=True, validate_args=False)
        infer = _OWN | {"is_auxiliary": True}
        pyro.sample(f"{self.name}_{name}", unit, obs=unit.sample(), infer=infer)

    def score(self, f: Marginal, targets: Rows, tight: bool) -> Tensor:
        """A lower bound on each new row's log density given x: the tightest, or the fit's."""
        own = self.likelihood
        return own.log_marginal(f, targets) if tight else own.expected_log_density(f, targets)

    def _step_on_offer(self, f: Marginal, targets: Rows) -> Marginal:
        if self.training and (mark := self._mark()) is not None:
            after = self.natural_step(f, targets)
            self._offer = (mark, after.detach(), targets) if torch.is_grad_enabled() else None
            return after if self.collapses else f
        return f

    def catch_up(self, *_: object) -> None:
        """Adopt the step on offer if an optimiser has taken its own."""
        if self._offer is None:
            return
        (before, f, targets), now = self._offer, self._mark()
        if now is not None and now.shape == before.shape and not torch.equal(now, before.to(now)):
            self.adopt(f.inducing)
            self._steps += 1
            due = self._steps >= 2 * REFIT_FROM and self._steps % REFIT_EVERY == 0
            if due and f.a.dim() == 2:
                self.refit([(f, targets)], len(targets), True)

    def _mark(self) -> Tensor | None:
        """The values that an optimiser can move; None if the layer is frozen."""
        free = [p.detach().flatten() for p in self.parameters() if p.requires_grad]
        return torch.cat(free) if free else None

    def _load_from_state_dict(self, *args: object) -> None:  # type: ignore[override]
        self._offer = None
        super()._load_from_state_dict(*args)

    def hold(self) -> Held:
        whitener = self.mapping.whitener()
        slopes = whitener @ self.mapping.guide.value.mean[: len(whitener)]
        return Held(whitener, slopes, self.likelihood.gain)

    def tangent(self, X: Tensor, rows: Rows, held: Held) -> Tangent:
        """How f moves against its targets as each of a row's latents does."""
        change = self.mapping.change(X[..., self.reads], rows)
        if any(unread := (self.reads.start, X.size(-1) - self.reads.stop)):
            change = nn.functional.pad(change, (0, 0, *unread))
        restrict = self.likelihood.predictive().restriction(self.targets(X, rows))
        return Tangent(change, held.slopes, held.compact, held.gain, restrict)

    def chart(
        self, anchors: Tensor, held: Held | None = None, tight: bool = False
    ) -> Callable[[Rows], Tensor]:
        """Gives, roughly, minus twice the ``score`` of rows at anchors: [n, anchors]."""
        f = self.function(anchors, None, None if held is None else held.whitener)
        predictor = self.likelihood.predictive()
        cost = predictor.rough_deviances if tight else predictor.distances
        return lambda rows: cost(f, self.targets(anchors, rows), self.mapping.offset(rows))


class BoundedRows(TorchDistribution):
    """Rows given X. Draws are the model's; ``log_prob`` is the expected log density over f."""

    arg_constraints = {}  # noqa: RUF012
    support = constraints.real_vector

    def __init__(self, layer: Layer, f: Marginal, rows: Rows) -> None:
        self.layer, self.likelihood, self.f, self.rows = layer, layer.likelihood, f, rows
        super().__init__(f.prior.shape, rows.values.shape[-1:], validate_args=False)

    def _expanded(self, shape: Any) -> Marginal:
        if shape == self.batch_shape:
            return self.f
        return Marginal(self.f.a.expand(*shape, -1), self.f.prior.expand(shape), self.f.inducing)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "BoundedRows":
        return BoundedRows(self.layer, self._expanded(batch_shape), self.rows)

    def log_prob(self, value: Tensor) -> Tensor:
        given = Rows.of(value.to(self.f.a))
        rows = self.rows.holding(given.values, given.observed)
        return self.likelihood.expected_log_density(self.f, rows)

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        f = self._expanded(self._extended_shape(sample_shape)[:-1])
        return self.likelihood.sample(f.draw(), self.rows, None)
