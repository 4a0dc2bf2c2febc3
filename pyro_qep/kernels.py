"""Covariance functions with one lengthscale an axis (automatic relevance determination).

A kernel is any torch module called as ``kernel(a, b)`` on [N, Q] and [M, Q] to give [N, M], and
as ``kernel(a, diag=True)`` to give [N]. The kernels here also take leading batch dimensions.
Below, s is the Euclidean distance after each axis is divided by its lengthscale.
"""

import math

import pyro
import torch
from torch import Tensor, nn

__all__ = ["RBF", "Linear", "Matern32", "Matern52"]


class ARDKernel(nn.Module):
    """Parameters are kept in float64; the result has the dtype of the inputs."""

    stationary = True

    def __init__(
        self, input_dim: int, variance: float | Tensor = 1.0, lengthscale: float | Tensor = 1.0
    ) -> None:
        super().__init__()
        logs = [torch.as_tensor(x, dtype=torch.float64).log() for x in (variance, lengthscale)]
        if not all(log.isfinite().all() for log in logs):
            raise ValueError("variance and lengthscale must be positive and finite")
        self.log_variance = nn.Parameter(logs[0].detach())
        self.log_lengthscale = nn.Parameter(logs[1].detach().expand(input_dim).clone())

    @property
    def variance(self) -> Tensor:
        return self.log_variance.exp()

    @property
    def lengthscale(self) -> Tensor:
        return self.log_lengthscale.exp()

    def forward(self, a: Tensor, b: Tensor | None = None, diag: bool = False) -> Tensor:
        log_variance = self.log_variance.to(a.dtype)
        if diag and self.stationary:
            return self.diagonal_of_scaled(a, log_variance)
        lengthscale = self.lengthscale.to(a.dtype)
        scaled = a / lengthscale
        if diag:
            return self.diagonal_of_scaled(scaled, log_variance)
        other = scaled if b is None or b is a else b / lengthscale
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


KERNELS: dict[str, type[ARDKernel]] = {
    "rbf": RBF,
    "matern32": Matern32,
    "matern52": Matern52,
    "linear": Linear,
}


def make_kernel(kernel: str | nn.Module, input_dim: int) -> nn.Module:
    if isinstance(kernel, nn.Module):
        return kernel
    if not isinstance(kernel, str) or kernel not in KERNELS:
        raise ValueError(f"kernel must be a torch module or one of {list(KERNELS)}, not {kernel!r}")
    return KERNELS[kernel](input_dim)


def evaluate(kernel: nn.Module, a: Tensor, b: Tensor | None = None) -> Tensor:
    """k(a, b), or the diagonal of k(a, a), for an ``a`` that may have batch dimensions.

    A user's kernel gets plain float64 matrices, and is kept away from Pyro's parameter store.
    """
    if isinstance(kernel, ARDKernel):
        return kernel(a, diag=True) if b is None else kernel(a, b)
    rows = a.reshape(-1, a.size(-1)).double()
    with pyro.get_param_store().scope(), pyro.poutine.block():
        values = kernel(rows, diag=True) if b is None else kernel(rows, b.double())
    return values.reshape(a.shape[:-1] + values.shape[1:]).to(a.dtype)


def gram(kernel: nn.Module, a: Tensor) -> Tensor:
    """k(a, a), [..., N, N]."""
    if a.dim() == 2 or isinstance(kernel, ARDKernel):
        return evaluate(kernel, a, a)
    return torch.stack([gram(kernel, part) for part in a])


def lengthscales(kernel: nn.Module, input_dim: int) -> Tensor:
    """The kernel's lengthscales, [Q], or ones if it has none."""
    found = getattr(kernel, "lengthscale", None)
    if isinstance(found, Tensor) and found.numel() in (1, input_dim):
        return found.detach().double().cpu().flatten().expand(input_dim)
    return torch.ones(input_dim, dtype=torch.float64)
