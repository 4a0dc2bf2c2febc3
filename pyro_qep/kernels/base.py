"""Sums and products of kernels, and calls that treat ours and a user's own alike."""

import operator
from collections.abc import Callable
from functools import reduce

import pyro
import torch
from pyro.poutine.runtime import am_i_wrapped
from torch import Tensor, nn

from ..private import has_pyro_priors


class Kernel(nn.Module):
    """Takes batch dimensions, and gives a result in the dtype of its inputs."""

    stationary = False
    #: Whether it was made inside a Pyro model, and so will be made again on the next run.
    transient = False

    def __init__(self) -> None:
        super().__init__()
        self.transient = am_i_wrapped()

    @property
    def isotropic(self) -> bool:
        """Whether it sees only Euclidean distances, over a plain learnable ``log_lengthscale``."""
        return False

    def __add__(self, other: nn.Module) -> "Sum":
        return Sum(self, other)

    def __radd__(self, other: nn.Module) -> "Sum":
        return Sum(other, self)

    def __mul__(self, other: nn.Module) -> "Product":
        return Product(self, other)

    def __rmul__(self, other: nn.Module) -> "Product":
        return Product(other, self)


class _Combination(Kernel):
    join: Callable[[Tensor, Tensor], Tensor]

    def __init__(self, *kernels: nn.Module) -> None:
        super().__init__()
        self.parts = nn.ModuleList()
        for kernel in kernels:
            if not isinstance(kernel, nn.Module):
                raise TypeError(f"only kernels add and multiply, not {kernel!r}; set variance=")
            if has_pyro_priors(kernel):
                raise TypeError("join Pyro's kernels that have priors by Pyro's Sum or Product")
            self.parts.extend(kernel.parts if isinstance(kernel, type(self)) else [kernel])
        self.stationary = all(getattr(part, "stationary", False) for part in self.parts)

    def forward(self, a: Tensor, b: Tensor | None = None, diag: bool = False) -> Tensor:
        if not diag and (b is None or b is a):
            return reduce(self.join, (gram(part, a) for part in self.parts))
        return reduce(self.join, (evaluate(part, a, None if diag else b) for part in self.parts))


class Sum(_Combination):
    """k = k_0 + k_1 + ..., which are ``parts``."""

    join = staticmethod(operator.add)


class Product(_Combination):
    """k = k_0 k_1 ..., which are ``parts``."""

    join = staticmethod(operator.mul)


def refuse_pyro_priors(kernel: nn.Module) -> None:
    """They would be drawn anew at each call, or never, where no guide sees them."""
    if has_pyro_priors(kernel):
        raise ValueError(
            f"the PyroSample in {type(kernel).__name__} cannot be honoured here. Give the prior to "
            "one of pyro_qep.kernels, as in RBF(input_dim, lengthscale=prior)."
        )


def evaluate(kernel: nn.Module, a: Tensor, b: Tensor | None = None) -> Tensor:
    """k(a, b), or the diagonal of k(a, a), for an ``a`` that may have batch dimensions.

    A user's kernel gets plain float64 matrices, and is kept away from Pyro's parameter store.
    """
    if isinstance(kernel, Kernel):
        return kernel(a, diag=True) if b is None else kernel(a, b)
    refuse_pyro_priors(kernel)
    rows = a.reshape(-1, a.size(-1)).double()
    with pyro.get_param_store().scope(), pyro.poutine.block():
        values = kernel(rows, diag=True) if b is None else kernel(rows, b.double())
    return values.reshape(a.shape[:-1] + values.shape[1:]).to(a.dtype)


def gram(kernel: nn.Module, a: Tensor) -> Tensor:
    """k(a, a), [..., N, N]."""
    if a.dim() == 2 or isinstance(kernel, Kernel):
        return evaluate(kernel, a, a)
    return torch.stack([gram(kernel, part) for part in a])


def lengthscales(kernel: nn.Module, input_dim: int) -> Tensor:
    """The kernel's lengthscales, [Q], with ones where it has none."""
    found, whole = getattr(kernel, "lengthscale", None), torch.ones(input_dim, dtype=torch.float64)
    axes = list(getattr(kernel, "active_dims", None) or range(input_dim))
    if isinstance(found, Tensor) and found.numel() in (1, len(axes)):
        whole[axes] = found.detach().double().cpu().flatten()
    return whole
