"""The sparse Gaussian process that maps a layer's inputs to its columns."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..data.rows import Rows
from ..kernels import ARDKernel, Linear, evaluate, gram, lengthscales, make_kernel
from ..linalg import inverse_factor
from .clusters import k_means
from .draws import normal_points
from .inducing import Inducing, InducingByColumn
from .marginal import Marginal
from .slot import Slot

# On a nearly linear table the kernel variance grows without end, and rounding would take over.
MOST_VARIANCE = 1000


class SparseMapping(nn.Module):
    """f_j ~ GP(0, k) for each of ``n_outputs`` columns, through ``n_inducing`` inducing inputs Z.

    f(x) = W^T a + a residual, with the features a = chol(K_mm)^-1 k(Z, x), followed by the rows'
    ``covariates``. Products over rows use the dtype of X; the M by M algebra is float64.

    :param kernel: a name, or a torch module.
    :param jitter: added to K_mm's diagonal, as a share of its mean.
    """

    kernel: Any
    learning_rate = 0.03  #: of Z
    interacts = False  #: whether the covariates' effect depends on the latents

    def __init__(
        self,
        n_inputs: int,
        n_outputs: int,
        *,
        kernel: str | nn.Module = "rbf",
        n_inducing: int = 50,
        n_covariates: int = 0,
        jitter: float = 1e-6,
    ) -> None:
        super().__init__()
        self.n_inputs, self.n_covariates, self.jitter = n_inputs, n_covariates, jitter
        self.kernel = make_kernel(kernel, n_inputs).double()
        self.inducing = nn.Parameter(normal_points(n_inducing, n_inputs))
        eye = torch.eye(n_inducing + n_covariates, dtype=torch.float64)
        self.guide = Slot(Inducing(eye.new_zeros(len(eye), n_outputs), eye), InducingByColumn)

    def whitener(self) -> Tensor:
        """chol(K_mm)^-T, [M, M]."""
        return inverse_factor(evaluate(self.kernel, self.inducing, self.inducing), self.jitter).T

    def inputs(self, X: Tensor, rows: Rows | None) -> Tensor:
        """What the kernel sees of the rows."""
        return X

    def cross(self, X: Tensor, rows: Rows | None = None) -> Tensor:
        """k(X, Z), [..., n, M]."""
        return evaluate(self.kernel, self.inputs(X, rows), self.inducing.to(X.dtype))

    def forward(
        self, X: Tensor, rows: Rows | None = None, whitener: Tensor | None = None
    ) -> Marginal:
        """f at X, [..., n, Q]. Covariates that ``rows`` lack are 0, the average row's."""
        whitener = self.whitener() if whitener is None else whitener
        a = self.cross(X, rows) @ whitener.to(X.dtype)
        prior = evaluate(self.kernel, self.inputs(X, rows))
        if self.n_covariates:
            covariates = self.covariates(rows, X)
            a = torch.cat([a, covariates.expand(*a.shape[:-1], -1)], -1)
            prior = prior + covariates.square().sum(-1)
        return Marginal(
            a,
            prior,
            self.guide.value,
            gram=lambda: gram(self.kernel, self.inputs(X, rows).double()),
        )

    def covariates(self, rows: Rows | None, like: Tensor) -> Tensor:
        given = None if rows is None else rows.side.get("covariates")
        return like.new_zeros(self.n_covariates) if given is None else given

    def change(self, X: Tensor, rows: Rows) -> Tensor:
        """d k(x, Z) / dx, [n, Q, M], by forward differences, so that any kernel will do."""
        step = 1e-4 * self.lengthscale.to(X).clamp(max=1e3)
        moved = self.cross(X + step.diag()[:, None], rows).sub_(self.cross(X, rows))
        return moved.div_(step[:, None, None]).transpose(0, 1)

    def offset(self, rows: Rows) -> Tensor | float:
        """What each row's covariates add to f, [n, D], on average over some inducing inputs."""
        if "covariates" not in rows.side or not self.n_covariates:
            return 0.0
        X, whitener = self.inducing[:8, None, : self.n_inputs].to(rows.values), self.whitener()
        given, plain = self(X.expand(-1, len(rows), -1), rows, whitener), self(X, None, whitener)
        return (given.a - plain.a).mean(0) @ given.inducing.mean.to(X)

    @property
    def lengthscale(self) -> Tensor:
        """[Q], without a gradient, on the CPU; ones if the kernel has none."""
        return lengthscales(self.kernel, self.inducing.size(1))[: self.n_inputs]

    @property
    def trained(self) -> bool:
        return bool(self.guide.value.mean.any())

    @property
    def linear(self) -> bool:
        """If so, the principal components are the best start."""
        return isinstance(self.kernel, Linear)

    @property
    def permutable(self) -> bool:
        """Whether nothing but Z and the lengthscales tells the axes apart."""
        return isinstance(self.kernel, ARDKernel) and self.kernel.active_dims is None

    @property
    def movable(self) -> bool:
        """Whether the kernel sees only distances over its lengthscales, which are free to move."""
        free = all(parameter.requires_grad for parameter in self.parameters())
        return free and self.permutable and bool(self.kernel.isotropic)

    def by_axis(self) -> list[Tensor]:
        """Z and the log lengthscales of a permutable mapping, as views [..., Q] to write into."""
        parts = self.inducing, self.kernel.log_lengthscale
        return [part.data[..., : self.n_inputs] for part in parts]

    def constrain(self) -> None:
        if isinstance(self.kernel, ARDKernel):
            self.kernel.log_variance.data.clamp_(max=math.log(MOST_VARIANCE))

    @torch.no_grad()
    def start_at(self, X: Tensor, lengthscale: Tensor, rows: Rows | None = None) -> None:
        """Set a built-in kernel's lengthscales, and Z among X. What is frozen is left alone."""
        if self.permutable and self.kernel.log_lengthscale.requires_grad:
            self.by_axis()[1].copy_(lengthscale.log())
        if self.inducing.requires_grad:
            self.inducing.copy_(spread_out(X, lengthscale, self.inducing))


def spread_out(X: Tensor, lengthscale: Tensor, default: Tensor) -> Tensor:
    """Inducing inputs at centres of clusters of X, by a few Lloyd steps."""
    count = min(len(default), len(X))
    points = (X / lengthscale).double()
    centres = k_means(points, points[torch.linspace(0, len(points) - 1, count).long()], 10)[0]
    # The nudge separates centres that duplicate rows would put on top of one another.
    return torch.cat([centres * lengthscale + 0.01 * default[:count], default[count:]])
