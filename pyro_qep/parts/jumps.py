"""Latents that hold still and then jump, all axes together."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..data.rows import Rows
from ..fields import LOWEST_Q, SHORTEST_SPAN, Beliefs, Field, Increments, Sites, differences
from .effects import FIT, purpose
from .latents import Latents
from .prior import RowPrior
from .shape import Shape
from .time import Chain, ChainGuide, ChainPrior, TimeLatents, in_order

# The axes have a spread near 1. A step starts at about one row's doubt, and no jump is this large.
_FIRST_STEP, _LARGEST = 0.3, 10.0
_FIRST_Q, _SWEEPS = 0.3, 8


@dataclass
class JumpChain(Chain):
    """The Gaussian walk that stands in for the prior, given what some rows say.

    Its steps are tiny, but for the jumps. All is in time order.
    """

    precision: Tensor  # [n, Q], of the step to each row
    offsets: Tensor  # [n]: what each step's own law adds to the evidence, over its stand-in
    jump_proba: Tensor | None = None

    def log_density(self, squares: Tensor) -> Tensor:
        return super().log_density(squares) + self.offsets


class JumpLatents(TimeLatents):
    """A sequence starts at N(0, I). Each step is q-exponential, with one radius for all axes.

    A step's variance is in proportion to its time. Expectation propagation gives each step a
    Gaussian stand-in, and learns q and the scale; no gradient moves them.
    """

    adapts = True
    by_row = (*TimeLatents.by_row, "precision", "offsets", "jump_proba")
    start = Latents.start
    step: Tensor
    precision: Tensor
    offsets: Tensor
    jump_proba: Tensor

    def __init__(self, n_rows: int, n_axes: int, *side: Any, q: Any, **options: Any) -> None:
        super().__init__(n_rows, n_axes, *side, q=q, **options)
        del self.log_time_scale, self.raw_nugget
        self.q, gaps = Shape(q, LOWEST_Q), in_order(self.time, self.sequence)[1]
        law = Increments(_FIRST_Q if self.q.learned else q, 0.0, _LARGEST**2, n_axes)
        self.log_scale = nn.Parameter(self.time.new_zeros(()))
        self._keep(Beliefs.start(law, 0, _FIRST_STEP).law)
        self.register_buffer("step", gaps[(gaps > 0) & gaps.isfinite()].median().nan_to_num(1.0))
        self.register_buffer("precision", self.time.new_full((n_rows, n_axes), _FIRST_STEP**-2))
        self.register_buffer("offsets", torch.zeros_like(self.time))
        self.register_buffer("jump_proba", torch.zeros_like(self.time))

    def _keep(self, law: Increments) -> None:
        self.log_scale.data.fill_(law.log_scale)
        if self.q.learned:
            self.q.raw.data.fill_(math.log(law.q / 2) / self.q.span).logit_(1e-9)

    def _walk(self, order: Tensor, gaps: Tensor, precision: Tensor, *rest: Any) -> JumpChain:
        first, spans = gaps.isinf()[:, None], (gaps / self.step).clamp(min=SHORTEST_SPAN)[:, None]
        own = (precision / spans).sqrt()
        taps = torch.stack([own.masked_fill(first, 1), -own, 0 * own])
        return JumpChain(order, gaps, taps, gaps.new_tensor(2.0), precision, *rest)

    def chain(self, rows: Rows) -> JumpChain:
        """Before anything is known of where these rows jump."""
        order, gaps = self._ordered(rows)
        precision = gaps.new_full((len(gaps), self.n_axes), _FIRST_STEP**-2)
        return self._walk(order, gaps, precision, torch.zeros_like(gaps))

    def _places(self, chain: Chain, rows: Rows) -> Tensor:
        index = torch.arange(self.n_rows, device=self.time.device)
        return (index if rows.index is None else index[rows.index])[chain.order]

    def held(self, rows: Rows) -> JumpChain:
        """The chain of training rows, as ``adopt`` left it."""
        places = self._places(chain := self.chain(rows), rows)
        return self._walk(chain.order, chain.gaps, self.precision[places], self.offsets[places])

    def row_prior(self, rows: Rows) -> RowPrior:
        return RowPrior(rows, self.n_axes, None)

    def prior(self, rows: Rows) -> Any:
        if self.training and not purpose():
            raise ValueError("dynamics='jumps' is trained by QEPLVM, and not by Pyro's own loops")
        return ChainPrior(self.held(rows)) if purpose() == FIT else super().prior(rows)

    def guide(self, local: Tensor, q: Shape, rows: Rows) -> Any:
        loc, log_scale = local.chunk(2, -1)
        seen = torch.as_tensor(rows.count, device=loc.device).reshape(-1, 1) > 0
        return ChainGuide(self.held(rows), loc, seen * (-2 * log_scale).exp())

    draw = TimeLatents.draw

    def adapted(self, chain: Any, X: Tensor, slope: Tensor, information: Tensor) -> JumpChain:
        return self._propagated(chain, X, slope, information, 0)[0]

    def adopt(self, rows: Rows, X: Tensor, slope: Tensor, information: Tensor) -> None:
        """Keep the chain that suits training rows, given in their own order, and its law."""
        held = self.held(rows)
        X, slope, information = (part[held.order] for part in (X, slope, information))
        chain, law = self._propagated(held, X, slope, information, 1 + self.q.learned)
        later = chain.gaps.isfinite()
        places = self._places(chain, rows)[later]
        self.precision[places], self.offsets[places] = chain.precision[later], chain.offsets[later]
        self._keep(law)

    def remember(self, chain: Any) -> None:
        if chain.jump_proba is not None:
            self.jump_proba[chain.order] = chain.jump_proba

    def _propagated(
        self, chain: JumpChain, X: Tensor, slope: Tensor, information: Tensor, learn: int
    ) -> tuple[JumpChain, Increments]:
        """Each row is a Gaussian site with its likelihood's slope and diagonal curvature at X."""
        law = Increments(self.q().item(), self.log_scale.item(), _LARGEST**2, self.n_axes)
        if not (later := chain.gaps.isfinite()).any() or not (slope + X).isfinite().all():
            return chain, law
        curvature, ends = information.diagonal(dim1=-2, dim2=-1), later.nonzero().cpu().numpy()
        spans = (chain.gaps[later] / self.step).clamp(min=SHORTEST_SPAN).cpu().numpy()
        field = Field(differences(np.hstack([ends - 1, ends]), len(X)), spans, self.n_axes)
        said = curvature + ~later[:, None], slope + curvature * X, chain.precision[later]
        *nodes, stiffness = (part.cpu().numpy() for part in said)
        beliefs = Beliefs(law, Sites(stiffness, 0 * stiffness), centred=True)
        for _ in range(_SWEEPS):
            beliefs = beliefs.swept(field.posterior(Sites(*nodes), beliefs.sites), 0.5, learn)
        posterior = field.posterior(Sites(*nodes), beliefs.sites)
        seen = curvature[curvature.any(1)]
        doubt = seen.median(0).values.rsqrt().cpu().numpy() if len(seen) else math.inf
        limits = doubt / np.sqrt(spans)[:, None]
        precision, (offsets, jumps) = chain.precision.clone(), X.new_zeros(2, len(X))
        precision[later] = X.new_tensor(beliefs.sites.precision)
        offsets[later] = X.new_tensor(beliefs.surplus(posterior.cavities))
        jumps[later] = X.new_tensor(beliefs.law.beyond(posterior.cavities, limits))
        return self._walk(chain.order, chain.gaps, precision, offsets, jumps), beliefs.law
