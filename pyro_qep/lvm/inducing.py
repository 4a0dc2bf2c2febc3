"""The guide N(W, S) of the whitened inducing values, and its natural-gradient step."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from .rows import Rows

Reduce = Callable[[list[Tensor]], list[Tensor]]
_CONJUGATE_STEPS = 2


def alone(sums: list[Tensor]) -> list[Tensor]:
    """Add up sums over the workers, when there is only one."""
    return sums


def _sum_over_rows(left: Tensor, right: Tensor) -> Tensor:
    """left^T right in float64, averaged over any leading dimensions, which are draws of X."""
    product = (left.mT @ right).double()
    return product if product.dim() == 2 else product.flatten(0, -3).mean(0)


def _invert(precision: Tensor) -> tuple[Tensor, Tensor]:
    """S and log det S^-1. A failure gives NaN, with no wait for the device."""
    tril, info = torch.linalg.cholesky_ex(precision)
    tril = tril.masked_fill(info != 0, torch.nan)
    eye = torch.eye(len(tril), dtype=tril.dtype, device=tril.device)
    root = torch.linalg.solve_triangular(tril, eye, upper=False)
    return root.T @ root, 2 * tril.diagonal().log().sum()


class InducingPosterior:
    """One mean a column, W [F, D], and one covariance S [F, F] for all. It is never changed."""

    def __init__(
        self, mean: Tensor, precision: Tensor, inverse: tuple[Tensor, Tensor] | None = None
    ) -> None:
        self.mean, self.precision = mean, precision
        self.covariance, self._log_det = inverse or _invert(precision)

    @cached_property
    def shrinkage(self) -> Tensor:
        """S - I, so that the variance of f is k(x, x) + a^T (S - I) a."""
        shrinkage = self.covariance.clone()
        shrinkage.diagonal().sub_(1)
        return shrinkage

    @cached_property
    def quadratic(self) -> Tensor:
        """B = W W^T + D (S - I), so that E|y - f|^2 = |y|^2 + D k(x, x) - 2 a^T W y + a^T B a."""
        return torch.addmm(self.shrinkage, self.mean, self.mean.T, beta=self.mean.size(1))

    def divergence(self) -> Tensor:
        """KL from the standard normal prior."""
        spread = self.shrinkage.trace() + self._log_det
        return (torch.linalg.vector_norm(self.mean).square() + self.mean.size(1) * spread) / 2

    @torch.no_grad()
    def step(
        self, a: Tensor, rows: Rows, weights: Tensor, rate: float, reduce: Reduce = alone
    ) -> "InducingPosterior":
        """Move the natural parameters a share ``rate`` of the way to their optimum.

        ``weights`` are noise precisions, already scaled up from a minibatch to the table. With
        one a row, the optimum is S^-1 = I + sum w a a^T and W = S sum w a y^T. With one a cell,
        S uses each row's mean weight, and W takes conjugate-gradient steps on its own system.
        """
        by_row = weights.size(-1) == 1
        weighted = a * (weights if by_row else weights.mean(-1, keepdim=True))
        if by_row:
            pull = _sum_over_rows(weighted, rows.scores.to(a.dtype))
        else:
            pull = _sum_over_rows(a, weights * (rows.values - a @ self.mean.to(a.dtype)))
        precision, pull = reduce([_sum_over_rows(weighted, a), pull])
        precision.diagonal().add_(1)
        if rate < 1:
            precision = torch.lerp(self.precision, precision, rate)
        inverse = _invert(precision)
        if by_row:
            pull = pull if rows.basis is None else pull @ rows.basis.double()
            if rate < 1:
                pull = torch.lerp(self.precision @ self.mean, pull, rate)
            return InducingPosterior(inverse[0] @ pull, precision, inverse)

        def curvature(direction: Tensor) -> Tensor:
            (data,) = reduce([_sum_over_rows(a, weights * (a @ direction.to(a.dtype)))])
            return torch.lerp(self.precision @ direction, data + direction, rate)

        move = _conjugate_gradient(curvature, rate * (pull - self.mean), inverse[0])
        return InducingPosterior(self.mean + move, precision, inverse)


def _conjugate_gradient(
    curvature: Callable[[Tensor], Tensor], residual: Tensor, preconditioner: Tensor
) -> Tensor:
    """A few steps towards curvature^-1 residual, each column on its own."""
    move, direction = torch.zeros_like(residual), torch.zeros_like(residual)
    last = torch.ones_like(residual[0])
    for _ in range(_CONJUGATE_STEPS):
        guess = preconditioner @ residual
        size = (guess * residual).sum(0)
        direction, last = guess + direction * (size / last), size.clamp(min=1e-200)
        image = curvature(direction)
        length = size / (direction * image).sum(0).clamp(min=1e-200)
        move, residual = move + length * direction, residual - length * image
    return move
