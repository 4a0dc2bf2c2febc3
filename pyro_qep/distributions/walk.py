"""A random walk whose steps are q-exponential, each with a radius of its own."""

from typing import Any, Self

import torch
from pyro.distributions import Delta, TorchDistribution
from torch import Tensor
from torch.distributions import Transform, biject_to, constraints, register_kl, transform_to
from torch.nn.functional import pad

from .base import Number, as_tensors, positive_finite
from .family import QExponential


def _steps(path: Tensor) -> Tensor:
    """The path's steps. One that was lost to rounding gets the size that could just be lost."""
    steps, limits = pad(path, (1, 0)).diff(), torch.finfo(path.dtype)
    least = (path.detach().abs() * limits.eps / 4).clamp(min=limits.tiny**0.25)
    return torch.where(steps.abs() < least, least, steps)


class WalkTransform(Transform):
    """Each step is ``knee * u |u|^(2/q - 1)`` up to |u| = 1, and goes on straight from there.

    The power removes the density's spike. Alone, it would make a jump that the data pin down so
    stiff that NUTS diverges. The Jacobian is computed from the path, to cancel the spike exactly.
    """

    bijective = True
    domain = codomain = constraints.real_vector

    def __init__(self, knee: Tensor, q: Tensor, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.knee, self.q = knee, q

    def with_cache(self, cache_size: int = 1) -> Self:
        return type(self)(self.knee, self.q, cache_size)

    def _call(self, x: Tensor) -> Tensor:
        inner = x.clamp(-1, 1)
        bent = inner * inner.abs().clamp(min=1e-12) ** (2 / self.q - 1)
        path: Any = (self.knee * (bent + (x - inner) * 2 / self.q)).cumsum(-1)
        if x.is_leaf and x.requires_grad:  # A sampler's proposal.
            path.walk_q = self.q
        return path

    def _inverse(self, y: Tensor) -> Tensor:
        steps = _steps(y) / self.knee
        bent = steps.clamp(-1, 1)
        return bent.sign() * bent.abs() ** (self.q / 2) + (steps - bent) * self.q / 2

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        bent = (_steps(y).abs() / self.knee).clamp(max=1)
        return ((1 - self.q / 2) * bent.log() + (2 * self.knee / self.q).log()).sum(-1)


class _Paths(constraints.independent):
    def __init__(self, transform: WalkTransform) -> None:
        super().__init__(constraints.real, 1)
        self.transform = transform


for _registry in (biject_to, transform_to):
    _registry.register(_Paths, lambda paths: paths.transform)


class QExponentialWalk(TorchDistribution):
    """The sums of the first 1, 2, ..., ``num_steps`` independent ``QExponential(0, scale, q)``.

    At a small q it holds still and then jumps. Add a level of your own, as it starts from 0.

    :param scaling: ``"unit"`` makes ``scale`` a step's standard deviation.
    """

    arg_constraints = {"scale": constraints.positive, "q": positive_finite}  # noqa: RUF012
    has_rsample = True

    def __init__(
        self,
        scale: Number,
        q: Number,
        num_steps: int,
        scaling: str = "none",
        validate_args: bool | None = None,
    ) -> None:
        if num_steps != int(num_steps) or num_steps < 1:
            raise ValueError(f"num_steps must be a positive integer, not {num_steps!r}")
        self.scale, self.q = torch.broadcast_tensors(*as_tensors(scale, q))
        self.scaling = scaling
        self.step = QExponential(
            0, self.scale[..., None], self.q[..., None], scaling, validate_args
        )
        super().__init__(self.q.shape, torch.Size([int(num_steps)]), validate_args)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:
        scale, q = self.scale.expand(batch_shape), self.q.expand(batch_shape)
        return type(self)(scale, q, self.event_shape[0], self.scaling, self._validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=1)
    def support(self) -> _Paths:
        return _Paths(WalkTransform(self.step.stddev.detach(), self.step.q.detach()))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.step.expand(self.shape()).rsample(sample_shape).cumsum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        if (getattr(value, "walk_q", self.step.q) != self.step.q).any():
            raise ValueError(
                "a walk's q has moved since the sampler fixed its coordinates. To sample q, draw "
                "the steps from QExponential under QExponentialReparam, and take their cumsum."
            )
        return self.step.log_prob(_steps(value)).sum(-1)

    @property
    def mean(self) -> Tensor:
        return self.scale.new_zeros(self.shape())

    @property
    def variance(self) -> Tensor:
        return self.step.variance.expand(self.shape()).cumsum(-1)


@register_kl(Delta, QExponentialWalk)
def _point_divergence(point: Delta, walk: QExponentialWalk) -> Tensor:
    """Pyro's own rule drops the Jacobian that an autoguide's point carries as its density."""
    return point.log_prob(point.v) - walk.log_prob(point.v)
