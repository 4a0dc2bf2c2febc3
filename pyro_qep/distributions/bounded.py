"""A q-exponential law whose spike is rounded off, for use as a likelihood."""

import math
from typing import Any

import torch
from pyro.distributions import TorchDistribution
from torch import Tensor
from torch.distributions import constraints

from . import radial
from .tails import NormalTails

_NEWTON_STEPS = 12  # Enough for float64, at any distance and any q from 0.05 to 10.
_LOG_ZERO = -1e4


class BoundedQExponential(NormalTails, TorchDistribution):
    """Get one from ``law.with_resolution(resolution)``.

    The plain law makes ``z = w r^((q - 2) / 4)`` a standard normal, where the whitened offset w has
    the squared length r. This one adds h^2 to r, where h is the resolution over the scale. That is
    still a bijection, so the density is exact. It is smooth, and nears the plain one as h^2 / r.
    """

    arg_constraints = {"resolution": constraints.positive}  # noqa: RUF012
    has_rsample = True

    def __init__(self, law: Any, resolution: float | Tensor) -> None:
        self.law, self._map = law, law.transform
        self.resolution = torch.as_tensor(resolution, dtype=law.loc.dtype, device=law.loc.device)
        batch_shape = torch.broadcast_shapes(law.batch_shape, self.resolution.shape)
        super().__init__(batch_shape, law.event_shape, law._validate_args)
        log_scale = self._map.root.log_det() / self.event_shape.numel()
        self._log_floor = 2 * (self.resolution.double().log() - log_scale)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> Any:
        return self._map.domain

    def expand(self, batch_shape: Any, _instance: Any = None) -> "BoundedQExponential":
        return BoundedQExponential(self.law.expand(batch_shape), self.resolution)

    @property
    def mean(self) -> Tensor:
        return self.law.mean.expand(self.batch_shape + self.event_shape)

    @property
    def mode(self) -> Tensor:
        return self.law.mode.expand(self.batch_shape + self.event_shape)

    def _gain(self, log_r: Tensor) -> tuple[Tensor, Tensor]:
        """log(t / r) and d log t / d log r, where r = |w|^2 and t = |z|^2."""
        half_q = self._map.q.double() / 2
        gain = half_q * self._map.stretch + (half_q - 1) * torch.logaddexp(log_r, self._log_floor)
        return gain, 1 + (half_q - 1) * torch.sigmoid(log_r - self._log_floor)

    def _log_r(self, value: Tensor) -> Tensor:
        _, log_r, at_loc = self._map.polar(value)
        return log_r.masked_fill(at_loc, _LOG_ZERO)

    def _normal(self, value: Tensor) -> Tensor:
        gain = self._gain(self._log_r(value))[0]
        return self._map.root.whiten(value - self._map.loc) * (gain / 2).exp()

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        log_r = self._log_r(value)
        (gain, slope), d = self._gain(log_r), self.event_shape.numel()
        density = (gain - radial.LOG_2PI) * (d / 2) - (log_r + gain).exp() / 2 + slope.log()
        density = density.masked_fill(self.law._is_infinite(value), -math.inf)
        density = (density - self._map.root.log_det()).to(self.resolution.dtype)
        return density.expand(torch.broadcast_shapes(density.shape, self.batch_shape))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        """log t is convex or concave in log r, so Newton's method converges from any start."""
        z = self.resolution.new_empty(self._extended_shape(sample_shape)).normal_()
        log_r = log_t = radial.polar(self._map._flatten(z))[1]
        for _ in range(_NEWTON_STEPS):
            log_r = log_r.detach()  # At the root, one step carries the whole gradient.
            gain, slope = self._gain(log_r)
            log_r = log_r - (log_r + gain - log_t) / slope
        factor = ((log_r - log_t) / 2).exp().to(z.dtype)[(..., *[None] * self.event_dim)]
        return self._map.loc + self._map.root.color(z * factor)
