"""The guide N(W_j, S_j) of each column's whitened inducing values. It is never changed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from ..linalg import cholesky


class _WithSlope(torch.autograd.Function):
    """Gives each row's ``value`` the gradient 2 ``slope`` in ``a``."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, value: Tensor, slope: Tensor) -> Tensor:
        ctx.save_for_backward(slope)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0] * (2 * gradient).unsqueeze(-1), None, None


def quadratic_form(a: Tensor, matrix: Tensor, shift: Tensor | None = None) -> Tensor:
    """a^T matrix a - 2 a^T shift for each row; its gradient in ``a`` needs no further product."""
    fixed = a.detach()
    slope = fixed @ matrix.to(a.dtype)
    if not (a.requires_grad and torch.is_grad_enabled()):
        return (slope if shift is None else slope.sub_(shift, alpha=2)).mul_(fixed).sum(-1)
    terms = fixed * slope if shift is None else (slope.sub_(shift) - shift).mul_(fixed)
    return _WithSlope.apply(a, terms.sum(-1), slope)


@dataclass(eq=False)
class Inducing:
    """One mean a column, W [F, D], and one precision S^-1 = I + A, [F, F], for all."""

    mean: Tensor
    precision: Tensor

    def with_mean(self, mean: Tensor) -> Self:
        twin = replace(self, mean=mean)
        vars(twin)["_factors"] = self._factors
        return twin

    @cached_property
    def _factors(self) -> tuple[Tensor, Tensor]:
        """S and log det S^-1. A failure gives NaN, with no wait for the device."""
        tril, info = torch.linalg.cholesky_ex(self.precision)
        tril = tril.masked_fill(info != 0, torch.nan)
        root = solve_triangular(tril, self._eye(), upper=False)
        return root.T @ root, 2 * tril.diagonal().log().sum()

    def _eye(self) -> Tensor:
        return torch.eye(len(self.mean), dtype=self.mean.dtype, device=self.mean.device)

    def solve(self, columns: Tensor) -> Tensor:
        """S_j times column j of [F, D]."""
        return self._factors[0] @ columns

    def times(self, columns: Tensor) -> Tensor:
        """S_j^-1 times column j."""
        return self.precision @ columns

    def _kept(self, slot: str, gain: Tensor | None, make: Callable[[Tensor | None], Any]) -> Any:
        """``make(gain)``, remembered for the next step, which starts by asking for it."""
        kept = vars(self).get(slot)
        if kept is None or kept[0] is not gain:
            kept = vars(self)[slot] = gain, make(gain)
        return kept[1]

    def shrinkage(self, gain: Tensor | None) -> Tensor:
        """The sum over columns of gain_j (S_j - I)."""
        return self._kept("_shrunk", gain, self._shrinkage)

    def _shrinkage(self, gain: Tensor | None) -> Tensor:
        return (self._factors[0] - self._eye()) * (
            self.mean.size(1) if gain is None else gain.sum()
        )

    def sharpness(self) -> Tensor:
        """The sum over columns of tr A_j: over all cells, f's prior variance over the noise's."""
        return (self.precision.trace() - len(self.precision)) * self._total_gain()

    def _total_gain(self) -> Tensor | int:
        return self.mean.size(1)

    def narrowing(self, a: Tensor) -> Tensor:
        """a^T (S_j - I) a, [..., n, 1 or D]: the variance of f, less its prior variance."""
        return quadratic_form(a, self._factors[0] - self._eye()).unsqueeze(-1)

    def narrowing_at(self, a: Tensor, row: Tensor, column: Tensor) -> Tensor:
        """The same for a list of cells."""
        return self.narrowing(a)[row, 0]

    def spread(self, normal: Tensor) -> Tensor:
        """Standard normal draws [..., F, D], given the covariances S_j."""
        return cholesky(self._factors[0], 1e-14).to(normal.dtype) @ normal

    def _spread_divergence(self) -> Tensor:
        covariance, log_det = self._factors
        return self.mean.size(1) * (covariance.trace() - len(covariance) + log_det)

    def divergence(self) -> Tensor:
        """KL from the standard normal prior."""
        return (torch.linalg.vector_norm(self.mean).square() + self._spread_divergence()) / 2

    def expanded(self, gain: Tensor | None) -> tuple[Tensor, Tensor]:
        """V and B in E sum_j gain_j (y_j - f_j)^2 = sum_j gain_j (y_j^2 + k) - 2 a V y + a B a."""
        return self._kept("_expanded", gain, self._expand)

    def _expand(self, gain: Tensor | None) -> tuple[Tensor, Tensor]:
        weighted = self.mean if gain is None else self.mean * gain
        return weighted, torch.addmm(self.shrinkage(gain), weighted, self.mean.T)


@dataclass(eq=False)
class InducingByColumn(Inducing):
    """S_j^-1 = I + gain_j A. One eigendecomposition, A = E diag(lambda) E^T, serves all columns:

    S_j = E diag(g_j) E^T, with g_mj = 1 / (1 + gain_j lambda_m).
    """

    gain: Tensor

    @cached_property
    def _factors(self) -> tuple[Tensor, Tensor]:
        """E and g."""
        values, vectors = torch.linalg.eigh(self.precision)
        return vectors, 1 / (1 + (values - 1).clamp(min=0)[:, None] * self.gain)

    def solve(self, columns: Tensor) -> Tensor:
        vectors, g = self._factors
        return vectors @ (g * (vectors.T @ columns))

    def times(self, columns: Tensor) -> Tensor:
        return torch.lerp(columns, self.precision @ columns, self.gain)

    def _shrinkage(self, gain: Tensor | None) -> Tensor:
        vectors, g = self._factors
        return vectors * ((g - 1).sum(1) if gain is None else (g - 1) @ gain) @ vectors.T

    def _total_gain(self) -> Tensor:
        return self.gain.sum()

    def narrowing(self, a: Tensor) -> Tensor:
        vectors, g = self._factors
        return (a @ vectors.to(a.dtype)).square() @ (g - 1).to(a.dtype)

    def narrowing_at(self, a: Tensor, row: Tensor, column: Tensor) -> Tensor:
        vectors, g = self._factors
        return (
            (a @ vectors.to(a.dtype)).square()[row] * (g.index_select(1, column).T - 1).to(a.dtype)
        ).sum(-1)

    def spread(self, normal: Tensor) -> Tensor:
        vectors, g = self._factors
        return vectors.to(normal.dtype) @ (g.sqrt().to(normal.dtype) * normal)

    def _spread_divergence(self) -> Tensor:
        g = self._factors[1]
        return (g - 1 - g.log()).sum()


def inducing(mean: Tensor, precision: Tensor, gain: Tensor | None) -> Inducing:
    return Inducing(mean, precision) if gain is None else InducingByColumn(mean, precision, gain)
