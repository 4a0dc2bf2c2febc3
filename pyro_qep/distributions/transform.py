"""The radial map from a standard normal to a q-exponential."""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import Transform, constraints

from . import radial
from .roots import Root


class RadialTransform(Transform):
    """``u = loc + G z |z|^(2/q - 1) exp(-stretch / 2)``, from ``distribution.transform``.

    An image that would round to ``loc``, where the density is infinite or zero, is moved to a
    nearby number that does not. The Jacobian is computed from the image, so that it cancels the
    density's spike exactly, however the image was rounded.
    """

    bijective = True

    def __init__(
        self, loc: Tensor, root: Root, q: Tensor, stretch: Tensor, event_shape: torch.Size
    ) -> None:
        super().__init__()
        self.loc, self.root, self.q, self.stretch = loc, root, q, stretch
        self.event_shape = event_shape
        self.domain = self.codomain = constraints.independent(constraints.real, len(event_shape))

    @property
    def sign(self) -> int:
        return 1

    def with_cache(self, cache_size: int = 1) -> Self:
        twin = copy.copy(self)
        Transform.__init__(twin, cache_size)
        return twin

    def forward_shape(self, shape: Any) -> torch.Size:
        own = torch.broadcast_shapes(self.q.shape, self.root.log_det().shape) + self.event_shape
        return torch.broadcast_shapes(shape, self.loc.shape, own)

    inverse_shape = forward_shape

    def detach(self) -> "RadialTransform":
        loc, q, stretch = self.loc.detach(), self.q.detach(), self.stretch.detach()
        return RadialTransform(loc, self.root.detach(), q, stretch, self.event_shape)

    def _flatten(self, events: Tensor) -> Tensor:
        return events.flatten(-len(self.event_shape)) if self.event_shape else events.unsqueeze(-1)

    def _unflatten(self, vectors: Tensor) -> Tensor:
        return vectors.reshape(vectors.shape[:-1] + self.event_shape)

    def _along_radius(self, events: Tensor, log_square: Callable[[Tensor], Tensor]) -> Tensor:
        """Events in the same directions, with a function of their log squared lengths."""
        vectors = self._flatten(events)
        direction, logs, zero = radial.polar(vectors)
        length = torch.where(zero, 0, (log_square(logs) / 2).exp()).to(direction.dtype)
        # At zero the slope is 0 or infinite, and taken as 0. The Gaussian's must stay 1.
        linear = vectors * (zero & (self.q == 2)).unsqueeze(-1)
        return self._unflatten(direction * length.unsqueeze(-1) + linear)

    def polar(self, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Direction, log r and the mask "is at loc" of whitened events."""
        return radial.polar(self._flatten(self.root.whiten(value - self.loc)))

    def _call(self, x: Tensor) -> Tensor:
        white = self._along_radius(x, lambda log_t: log_t * (2 / self.q.double()) - self.stretch)
        offset = self.root.color(white)
        limits = torch.finfo(offset.dtype)
        least = (self.loc.detach().abs() * limits.eps).clamp(min=limits.tiny**0.75)
        lost = self._flatten(offset.abs() < least).all(-1)
        lost = lost.reshape(lost.shape + (1,) * len(self.event_shape))
        moved = least.copysign(offset.detach()) + (offset - offset.detach())
        return self.loc + torch.where(lost, moved, offset)

    def _inverse(self, y: Tensor) -> Tensor:
        white = self.root.whiten(y - self.loc)
        return self._along_radius(white, lambda log_r: (log_r + self.stretch) * self.q.double() / 2)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        log_r, half_q = self.polar(y)[1], self.q.double() / 2
        log_t = (log_r + self.stretch) * half_q
        radial_part = (log_r - log_t) * (self.event_shape.numel() / 2) - half_q.log()
        return (radial_part + self.root.log_det()).to(y.dtype)
