"""The sparse Gaussian process that maps latent coordinates to a table's columns."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.linalg import vecdot
from torch.quasirandom import SobolEngine

from ..kernels import evaluate
from ..linalg import cholesky
from .inducing import InducingPosterior
from .rows import Rows


def normal_points(count: int, size: int, seed: int = 0) -> Tensor:
    """Evenly spread standard normal points, the same on every call."""
    uniform = SobolEngine(size, scramble=True, seed=seed).draw(count, dtype=torch.float64)
    return torch.special.ndtri(uniform.clamp(1e-9, 1 - 1e-9))


class _WithSlope(torch.autograd.Function):
    """Gives each row's ``value`` the gradient 2 ``slope`` in ``a``."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, value: Tensor, slope: Tensor) -> Tensor:
        ctx.save_for_backward(slope)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0] * (2 * gradient).unsqueeze(-1), None, None


def _quadratic_form(a: Tensor, matrix: Tensor, shift: Tensor | None = None) -> Tensor:
    """a^T matrix a - 2 a^T shift for each row; its gradient in ``a`` needs no further product."""
    fixed = a.detach()
    slope = fixed @ matrix.to(a.dtype)
    if not (a.requires_grad and torch.is_grad_enabled()):
        return (slope if shift is None else slope.sub_(shift, alpha=2)).mul_(fixed).sum(-1)
    terms = fixed * slope if shift is None else (slope.sub_(shift) - shift).mul_(fixed)
    return _WithSlope.apply(a, terms.sum(-1), slope)


class Decoder(nn.Module):
    """f(x) = W^T a + a residual, with a = chol(K_mm)^-1 k(Z, x) followed by the covariates.

    Products over rows use the dtype of X. The M by M algebra is always in float64.
    """

    mean: Tensor
    precision: Tensor

    def __init__(
        self, kernel: nn.Module, inducing: Tensor, n_columns: int, n_covariates: int, jitter: float
    ) -> None:
        super().__init__()
        self.kernel, self.jitter = kernel, jitter
        self.inducing = nn.Parameter(inducing)
        size = len(inducing) + n_covariates
        self.register_buffer("mean", torch.zeros(size, n_columns, dtype=torch.float64))
        self.register_buffer("precision", torch.eye(size, dtype=torch.float64))
        self._posterior: InducingPosterior | None = None

    @property
    def posterior(self) -> InducingPosterior:
        if self._posterior is None or self._posterior.mean is not self.mean:
            self._posterior = InducingPosterior(self.mean, self.precision)
        return self._posterior

    def adopt(self, posterior: InducingPosterior) -> None:
        self._buffers.update(mean=posterior.mean, precision=posterior.precision)
        self._posterior = posterior

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        # Loading writes in place, and results are cached by the identity of these tensors.
        self._buffers.update(mean=self.mean.clone(), precision=self.precision.clone())
        super()._load_from_state_dict(*args, **kwargs)

    def whitener(self) -> Tensor:
        """chol(K_mm)^-T, [M, M]."""
        tril = cholesky(evaluate(self.kernel, self.inducing, self.inducing), self.jitter)
        eye = torch.eye(len(tril), dtype=tril.dtype, device=tril.device)
        return torch.linalg.solve_triangular(tril, eye, upper=False).T

    def cross(self, X: Tensor) -> Tensor:
        """k(X, Z), [..., n, M]."""
        return evaluate(self.kernel, X, self.inducing.to(X.dtype))

    def features(
        self, X: Tensor, covariates: Tensor | None = None, whitener: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """a, [..., n, F], and the prior variance of f, [..., n]."""
        whitener = self.whitener() if whitener is None else whitener
        a, prior = self.cross(X) @ whitener.to(X.dtype), evaluate(self.kernel, X)
        if covariates is None:
            return a, prior
        a = torch.cat([a, covariates.expand(*a.shape[:-1], -1)], -1)
        return a, prior + covariates.square().sum(-1)


def moments(a: Tensor, prior: Tensor, posterior: InducingPosterior) -> tuple[Tensor, Tensor]:
    """The mean of f, [..., n, D], and its variance, [..., n, 1]."""
    variance = (prior + _quadratic_form(a, posterior.shrinkage)).clamp(min=0)
    return a @ posterior.mean.to(a.dtype), variance.unsqueeze(-1)


def expected_squares(
    a: Tensor, prior: Tensor, posterior: InducingPosterior, rows: Rows, by_cell: bool
) -> Tensor:
    """E (y - f)^2 of each cell, [..., n, D], or its sum over a row's observed cells, [..., n]."""
    n_columns = rows.values.size(-1)
    if not by_cell and rows.observed is None and 2 * n_columns > a.size(-1):
        form = _quadratic_form(a, posterior.quadratic, rows.project(posterior.mean))
        return (rows.squares + n_columns * prior + form).clamp(min=0)
    mean, variance = moments(a, prior, posterior)
    residual = rows.values - mean
    squares = torch.addcmul(variance, residual, residual)
    if by_cell:
        return squares
    return squares.sum(-1) if rows.observed is None else vecdot(squares, rows.observed)


def normal_like(like: Tensor, shape: tuple[int, ...], generator: torch.Generator | None) -> Tensor:
    return torch.randn(shape, dtype=like.dtype, device=like.device, generator=generator)


def draw_function(
    a: Tensor, prior: Tensor, posterior: InducingPosterior, generator: torch.Generator | None = None
) -> Tensor:
    """One draw of f, [..., n, D]. What the inducing values leave open is drawn row by row."""
    mean, root = posterior.mean.to(a.dtype), cholesky(posterior.covariance, 1e-14).to(a.dtype)
    inducing = mean + root @ normal_like(a, (*a.shape[:-2], *mean.shape), generator)
    rest = (prior - a.square().sum(-1)).clamp(min=0).sqrt().unsqueeze(-1)
    return a @ inducing + rest * normal_like(a, (*a.shape[:-1], mean.size(1)), generator)
