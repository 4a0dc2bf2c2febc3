"""Kernels in NumPy, on inputs that are already divided by the lengthscales.

``gram`` also gives the function that takes a symmetric gradient in the matrix back to the inputs
and to the log variance. That is written by hand for the built-in kernels, and is autograd's for
any other.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from ... import kernels

Array = np.ndarray
Pullback = Callable[[Array], tuple[Array, float]]


class Covariance:
    """A kernel of the user's own, which is held fixed."""

    #: Whether the variance and lengthscales are sampled.
    free = False

    def __init__(self, kernel: nn.Module) -> None:
        self.kernel = kernel

    def _torch(self, a: Tensor, b: Tensor | None, log_variance: Tensor) -> Tensor:
        return kernels.evaluate(self.kernel, a, b)

    @torch.no_grad()
    def cross(self, a: Array, b: Array, log_variance: float) -> tuple[Array, Array | float]:
        """k(a, b) and the diagonal of k(a, a)."""
        left, right, log = map(torch.tensor, (a, b, np.float64(log_variance)))
        return self._torch(left, right, log).numpy(), self._torch(left, None, log).numpy()

    @torch.enable_grad()
    def gram(self, X: Array, log_variance: float) -> tuple[Array, Pullback]:
        leaves = [torch.tensor(x, requires_grad=True) for x in (X, np.float64(log_variance))]
        matrix = self._torch(leaves[0], leaves[0], leaves[1])

        def back(slope: Array) -> tuple[Array, float]:
            found = torch.autograd.grad(matrix, leaves, torch.tensor(slope), materialize_grads=True)
            return found[0].numpy(), float(found[1])

        return matrix.detach().numpy(), back


class _Subclass(Covariance):
    free = True
    kernel: kernels.ARDKernel

    def _torch(self, a: Tensor, b: Tensor | None, log_variance: Tensor) -> Tensor:
        if b is None:
            return self.kernel.diagonal_of_scaled(a, log_variance)
        return self.kernel.of_scaled(a, b, log_variance)


class _Linear(_Subclass):
    def cross(self, a: Array, b: Array, log_variance: float) -> tuple[Array, Array | float]:
        scaled = a * np.exp(log_variance)
        return scaled @ b.T, (scaled * a).sum(-1)

    def gram(self, X: Array, log_variance: float) -> tuple[Array, Pullback]:
        scaled = X * np.exp(log_variance)
        matrix = scaled @ X.T
        return matrix, lambda slope: (2 * slope @ scaled, np.vdot(slope, matrix))


class _RBF(_Subclass):
    def _profile(self, halves: Array, log_variance: float) -> tuple[Array, Array]:
        """k and its derivative, as functions of -s^2 / 2."""
        matrix = np.exp(np.maximum(halves + log_variance, -200))  # Subnormals are very slow.
        return matrix, matrix

    def cross(self, a: Array, b: Array, log_variance: float) -> tuple[Array, Array | float]:
        halves = a @ b.T - np.vecdot(a, a)[:, None] / 2 - np.vecdot(b, b) / 2
        return self._profile(halves, log_variance)[0], np.exp(log_variance)

    def gram(self, X: Array, log_variance: float) -> tuple[Array, Pullback]:
        products = X.dot(X.T)
        halves = products - products.diagonal()
        matrix, derivative = self._profile((halves + halves.T) / 2, log_variance)

        def back(slope: Array) -> tuple[Array, float]:
            pulls = slope * derivative
            return 2 * (pulls.dot(X) - pulls.sum(1)[:, None] * X), np.vdot(slope, matrix)

        return matrix, back


class _Matern32(_RBF):
    def _profile(self, halves: Array, log_variance: float) -> tuple[Array, Array]:
        t = np.sqrt(np.abs(6 * halves))
        decay = np.exp(log_variance - t)
        return (1 + t) * decay, 3 * decay


class _Matern52(_RBF):
    def _profile(self, halves: Array, log_variance: float) -> tuple[Array, Array]:
        t = np.sqrt(np.abs(10 * halves))
        decay = np.exp(log_variance - t)
        return (1 + t * (1 + t / 3)) * decay, (5 / 3) * (1 + t) * decay


_BY_HAND: dict[type, type[Covariance]] = {
    kernels.RBF: _RBF,
    kernels.Matern32: _Matern32,
    kernels.Matern52: _Matern52,
    kernels.Linear: _Linear,
}


def covariance_of(kernel: nn.Module) -> Covariance:
    if getattr(kernel, "active_dims", None):
        return Covariance(kernel)
    other = _Subclass if isinstance(kernel, kernels.ARDKernel) else Covariance
    return _BY_HAND.get(type(kernel), other)(kernel)
