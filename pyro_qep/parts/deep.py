"""Hidden layers: layers whose outputs are latents too.

    x_n ~ q-ED(0, I);   h_n ~ q-ED(f_1(x_n), Sigma_1);   y_n ~ likelihood(f_2(h_n))

A row's latents are x and then each h, side by side, under one Gaussian guide.
"""

from dataclasses import replace
from typing import Any

import pyro
import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import kernels
from ..data.rows import Rows
from .effects import APART, purpose
from .latents import LOWEST_Q, Latents, Plate
from .layer import BoundedRows, Held, Layer
from .likelihoods.row import RowNoise
from .mapping import SparseMapping
from .marginal import Tangent
from .shape import Shape


class DeepLatents(Latents):
    """The prior is over the first ``n_axes`` alone. The hidden layers give the rest theirs."""

    exchangeable = False
    pace = 0.3  # The rows' steps add to the hidden noise, so they are shorter.

    def __init__(self, n_rows: int, n_axes: int, hidden: tuple[int, ...], **options: Any) -> None:
        super().__init__(n_rows, n_axes, **options)
        self.widths = {"X": n_axes} | {f"H{i}": width for i, width in enumerate(hidden, 1)}
        self.origin = pad(self.origin, (0, sum(hidden)))

    def guide_shape(self) -> Shape:
        return Shape(2, LOWEST_Q)


class HiddenNoise(RowNoise):
    """A variance for each hidden axis. Their signals keep one prior, as the axes have one scale.

    The next layer can bend Gaussian noise into a small table as well as it can a signal, and the
    bound would then switch this layer off. So a ``ceiling`` may hold each variance down.
    """

    learning_rate = 0.0  # Its size is refitted in closed form.
    ceiling: Tensor

    def __init__(self, n_columns: int, q: float | str) -> None:
        super().__init__(n_columns, q, kind="column", floor=1e-4)
        self.q = Shape(q, LOWEST_Q)
        self.register_buffer("ceiling", torch.full((n_columns,), 1e30, dtype=torch.float64))

    def _adjusted(self, frame: Any, variance: Tensor) -> tuple[Any, Tensor]:
        own = torch.minimum(frame.variances() * variance, self.ceiling)
        variance = own.log().mean().exp()
        return replace(frame, scale=(own / variance).sqrt(), gain=variance / own), variance


class HiddenLayer(Layer):
    """It reads some of a row's latents, and explains those that follow them."""

    likelihood: HiddenNoise
    collapses = False
    explains_latents = True

    def __init__(self, mapping: SparseMapping, likelihood: HiddenNoise, name: str, first: int):
        super().__init__(mapping, likelihood, name, first=first)
        self.writes = slice(self.reads.stop, self.reads.stop + mapping.guide.value.mean.size(1))

    def targets(self, X: Tensor, rows: Rows) -> Rows:
        return rows.holding(X[..., self.writes])

    def forward(self, X: Tensor, rows: Rows, Y: Tensor | None, plate: Plate) -> Tensor:
        """X with this layer's outputs beside it."""
        with kernels.sampled(self.mapping.kernel, f"{self.name}.kernel"):
            f = self.marginal(X, rows, False, name="marginal")
            if Y is not None and purpose() != APART:
                self.factor("inducing", -f.inducing.divergence())
            outline = rows.holding(X.new_zeros(()).expand(len(rows), f.inducing.mean.size(1)))
            with plate:
                H = pyro.sample(self.name, BoundedRows(self, f, outline)).to(X)
            if Y is not None and not purpose():
                self._step_on_offer(f, rows.holding(H.detach()))
        return torch.cat([X.expand(*H.shape[:-1], -1), H], -1)

    def hold(self) -> Held:
        """The targets' own motion joins that of f, as further rows of the slopes."""
        held, like = super().hold(), self.mapping.guide.value.mean
        own = self.likelihood.frame.encode(torch.eye(like.size(1)).to(like))
        return replace(held, slopes=torch.cat([held.slopes, -own]))

    def tangent(self, X: Tensor, rows: Rows, held: Held) -> Tangent:
        tangent, own = super().tangent(X, rows, held), torch.eye(X.size(-1)).to(X)[:, self.writes]
        return replace(tangent, change=torch.cat([tangent.change, own.expand(len(X), -1, -1)], -1))

    def chart(self, anchors: Tensor, held: Held | None = None, tight: bool = False) -> Any:
        return lambda rows: 0.0
