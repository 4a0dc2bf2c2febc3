"""Covariance functions with one lengthscale an axis (automatic relevance determination).

A kernel is any torch module called as ``kernel(a, b)`` on [N, Q] and [M, Q] to give [N, M], and
as ``kernel(a, diag=True)`` to give [N]. The kernels here also take leading batch dimensions, and
they add and multiply.
"""

import math
from collections.abc import Callable
from functools import partial

from torch import nn

from .base import Kernel, Product, Sum, evaluate, gram, lengthscales
from .parametric import Parametric, sampled
from .standard import RBF, ARDKernel, Linear, Matern32, Matern52, Periodic

__all__ = [
    "KERNELS", "RBF", "ARDKernel", "Kernel", "Linear", "Matern32", "Matern52", "Parametric",
    "Periodic", "Product", "Sum", "evaluate", "gram", "lengthscales", "make_kernel", "sampled",
]  # fmt: skip

KERNELS: dict[str, Callable[[int], Kernel]] = {
    "rbf": RBF,
    "matern32": Matern32,
    "matern52": Matern52,
    "linear": Linear,
    "periodic": partial(Periodic, period=2 * math.pi),  # Near a point, this is "rbf".
}


def make_kernel(kernel: str | nn.Module, input_dim: int) -> nn.Module:
    if isinstance(kernel, nn.Module):
        return kernel
    if not isinstance(kernel, str) or kernel not in KERNELS:
        raise ValueError(f"kernel must be a torch module or one of {list(KERNELS)}, not {kernel!r}")
    return KERNELS[kernel](input_dim)
