"""The built-in kernels. s is the distance after each axis is divided by its lengthscale."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .parametric import Parametric, Value


class ARDKernel(Parametric):
    """A variance times a function of the inputs over their lengthscales."""

    stationary = True

    def __init__(
        self,
        input_dim: int,
        variance: Value = 1.0,
        lengthscale: Value = 1.0,
        *,
        active_dims: Sequence[int] | None = None,
    ) -> None:
        super().__init__(
            input_dim, active_dims=active_dims, variance=variance, lengthscale=lengthscale
        )

    @property
    def isotropic(self) -> bool:
        kind = type(self)  # A subclass may have changed the formula.
        radial = kind.of_scaled in (RBF.of_scaled, Matern32.of_scaled, Matern52.of_scaled)
        own = kind.forward is ARDKernel.forward and self.plain and self.active_dims is None
        return radial and own and self.log_lengthscale.requires_grad

    def forward(self, a: Tensor, b: Tensor | None = None, diag: bool = False) -> Tensor:
        if self.plain:
            return self._with(self.log_variance.to(a.dtype), self.lengthscale, a, b, diag)
        unit = self._with(a.new_zeros(()), self.lengthscale.unsqueeze(-2), a, b, diag)
        return self.times_variance(unit, diag)

    def _with(
        self, log_variance: Tensor, lengthscale: Tensor, a: Tensor, b: Tensor | None, diag: bool
    ) -> Tensor:
        if diag and self.stationary:
            return self.diagonal_of_scaled(a, log_variance)
        lengthscale = lengthscale.to(a.dtype)
        scaled = self._active(a) / lengthscale
        if diag:
            return self.diagonal_of_scaled(scaled, log_variance)
        other = scaled if b is None or b is a else self._active(b) / lengthscale
        return self.of_scaled(scaled, other, log_variance)

    @staticmethod
    def diagonal_of_scaled(a: Tensor, log_variance: Tensor) -> Tensor:
        return log_variance.exp().expand(a.shape[:-1])

    @staticmethod
    def of_scaled(a: Tensor, b: Tensor, log_variance: Tensor) -> Tensor:
        """The kernel matrix of inputs that are already divided by the lengthscales."""
        raise NotImplementedError


def _minus_half_squares(a: Tensor, b: Tensor, offset: Tensor | float = 0.0) -> Tensor:
    """offset - s^2 / 2 for each pair, [N, M], by one product and no other [N, M] temporary."""
    a_norm = (a * a).sum(-1, keepdim=True) * -0.5
    b_norm = a_norm if b is a else (b * b).sum(-1, keepdim=True) * -0.5
    left = torch.cat([a, a_norm, torch.ones_like(a_norm)], -1)
    right = torch.cat([b, torch.ones_like(b_norm), b_norm + offset], -1)
    return left @ right.mT


def _distances(a: Tensor, b: Tensor, factor: float) -> Tensor:
    """sqrt(factor) s. The floor keeps the gradient finite where two inputs meet."""
    return (_minus_half_squares(a, b) * (-2 * factor)).clamp(min=1e-20).sqrt()


class RBF(ARDKernel):
    """k = variance exp(-s^2 / 2)."""

    @staticmethod
    def of_scaled(a: Tensor, b: Tensor, log_variance: Tensor) -> Tensor:
        logs = _minus_half_squares(a, b, log_variance)
        # Values this small change nothing, but their products are subnormal, which is very slow.
        logs.detach().clamp_(min=math.log(torch.finfo(a.dtype).tiny) / 3)
        return logs.exp_()


class Matern32(ARDKernel):
    """k = variance (1 + t) exp(-t), with t = sqrt(3) s."""

    @staticmethod
    def of_scaled(a: Tensor, b: Tensor, log_variance: Tensor) -> Tensor:
        t = _distances(a, b, 3)
        return (1 + t) * (log_variance - t).exp()


class Matern52(ARDKernel):
    """k = variance (1 + t + t^2 / 3) exp(-t), with t = sqrt(5) s."""

    @staticmethod
    def of_scaled(a: Tensor, b: Tensor, log_variance: Tensor) -> Tensor:
        t = _distances(a, b, 5)
        return (1 + t * (1 + t / 3)) * (log_variance - t).exp()


class Linear(ARDKernel):
    """k = variance sum_i a_i b_i / lengthscale_i^2."""

    stationary = False

    @staticmethod
    def diagonal_of_scaled(a: Tensor, log_variance: Tensor) -> Tensor:
        return log_variance.exp() * a.square().sum(-1)

    @staticmethod
    def of_scaled(a: Tensor, b: Tensor, log_variance: Tensor) -> Tensor:
        return a @ (b * log_variance.exp()).mT


class Periodic(Parametric):
    """k = variance exp(-2 sum_i sin^2(pi (a_i - b_i) / period_i) / lengthscale_i^2).

    It is the RBF kernel after each axis is wound on a circle, so it is valid in any dimension.
    """

    stationary = True

    def __init__(
        self,
        input_dim: int,
        variance: Value = 1.0,
        lengthscale: Value = 1.0,
        period: Value = 1.0,
        *,
        active_dims: Sequence[int] | None = None,
    ) -> None:
        super().__init__(
            input_dim,
            active_dims=active_dims,
            variance=variance,
            lengthscale=lengthscale,
            period=period,
        )

    @property
    def period(self) -> Tensor:
        return self.log_period.exp()

    def _wound(self, a: Tensor) -> Tensor:
        angle = self._active(a) * (2 * math.pi / self.period.unsqueeze(-2))
        lengthscale = self.lengthscale.unsqueeze(-2)
        return torch.cat([angle.cos() / lengthscale, angle.sin() / lengthscale], -1).to(a.dtype)

    def forward(self, a: Tensor, b: Tensor | None = None, diag: bool = False) -> Tensor:
        if diag:
            return self.times_variance(a.new_ones(a.shape[:-1]), diag)
        wound = self._wound(a)
        other = wound if b is None or b is a else self._wound(b)
        return self.times_variance(RBF.of_scaled(wound, other, a.new_zeros(())), diag)
