"""Inference for new rows, with the fitted model held fixed.

Nothing here is random and nothing couples rows, so a row's result does not depend on its company.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import vecdot

from ..distributions import radial
from ..kernels import lengthscales
from ..lvm import QEPLVMGuide
from ..lvm.decoder import moments
from ..lvm.direct import whiten
from ..lvm.rows import Rows
from .table import blocks

ROUNDS = 5
_STEPS_A_ROUND = 5
_SETTLED = 1e-2  # nats gained in a round
_PROBE = math.sqrt(3)  # standard deviations, as in three-point Gauss-Hermite quadrature


@dataclass
class RowPosterior:
    mean: Tensor  # [n, Q]
    std: Tensor  # [n, Q], of the mean-field guide
    precision: Tensor  # [n, Q, Q], of a Gaussian that keeps the correlations


class Embedder:
    """Maximise each row's bound, with f linearised over the row's posterior.

    A row starts at the best of the ``anchors``, which are latent means of training rows. Each
    round takes a Gauss-Newton matrix, which sets the spreads, and then quasi-Newton steps on the
    mean. The work is in float64.
    """

    @torch.no_grad()
    def __init__(self, guide: QEPLVMGuide, anchors: Tensor) -> None:
        self.guide, self.model = guide, guide.model
        model, decoder = self.model, self.model.decoder
        self.like = decoder.mean.new_zeros(model.n_components)
        self.whitener, self.posterior = decoder.whitener(), decoder.posterior
        n_inducing = len(self.whitener)
        self.slopes = self.whitener @ decoder.mean[:n_inducing]  # f = k(x, Z) slopes
        self.compact_slopes = torch.linalg.qr(self.slopes.T).R.T  # the same Gram matrix
        self.lengthscale = lengthscales(decoder.kernel, model.n_components).to(self.like)
        joint = model.coupling == "joint"
        self.latent_q = self.like.new_tensor(2.0) if joint else model.latent_q()
        self.stretch = radial.log_variance(model.n_components, self.latent_q)
        self.share = guide.typical_share()
        self.anchors = anchors.to(self.like)
        none = self.like.new_zeros(len(anchors), model.n_covariates) if model.n_covariates else None
        self._anchor_features, prior = decoder.features(self.anchors, none, self.whitener)
        mean, variance = moments(self._anchor_features, prior, self.posterior)
        self._anchor_squares = mean.square() + variance

    def blocks(self, n_rows: int) -> Iterator[slice]:
        """Runs of rows small enough for their Jacobians to stay in the processor's cache."""
        width = self.model.n_components * max(len(self.whitener), self.model.n_columns // 4)
        return blocks(n_rows, max(width, 512), 2**20)

    def features(self, X: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        return self.model.decoder.features(X, rows.covariates, self.whitener)

    def squares(self, X: Tensor, rows: Rows) -> Tensor:
        return self.model.squares(*self.features(X, rows), self.posterior, rows)

    def prior_arguments(self, r: Tensor) -> tuple[Tensor, int, Tensor, Tensor]:
        return r.log(), self.model.n_components, self.latent_q, self.stretch

    def _nearest_anchor(self, rows: Rows) -> Tensor:
        mean, n_inducing = self.posterior.mean, len(self.whitener)
        if rows.covariates is None:
            projection = rows.project(mean)
        else:
            values = rows.values - rows.covariates @ mean[n_inducing:]
            projection = (values if rows.observed is None else values * rows.observed) @ mean.T
        squares = self._anchor_squares
        own = squares.sum(-1) if rows.observed is None else rows.observed @ squares.T
        cost = torch.addmm(own, projection, self._anchor_features.T, alpha=-2)
        typical = self.model.noise.log_typical.exp() + self.model.noise.floor
        if rows.prior_mean is not None or rows.prior_std is not None:
            cost += typical * whiten(self.anchors[:, None], rows).square().sum(-1).T
        return self.anchors[cost.argmin(-1)]

    def _jacobian(self, X: Tensor, slopes: Tensor) -> Tensor:
        """df/dx, [n, Q, D], by forward differences, so that any kernel will do."""
        decoder, step = self.model.decoder, 1e-4 * self.lengthscale.clamp(max=1e3)
        change = decoder.cross(X[:, None] + step.diag()).sub_(decoder.cross(X)[:, None])
        return (change @ slopes).div_(step[:, None])

    def _linearise(self, X: Tensor, variance: Tensor, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """The Gauss-Newton matrix, the variances it implies, and what they add to the squares."""
        by_cell = self.model.coupling == "cell"
        plain = not by_cell and rows.observed is None
        jacobian = self._jacobian(X, self.compact_slopes if plain else self.slopes)
        if rows.observed is not None:
            jacobian *= rows.observed[:, None]
        gram = jacobian.square() if by_cell else jacobian @ jacobian.mT

        def blur(variance: Tensor) -> Tensor:
            if by_cell:
                return (variance[:, None] @ gram).squeeze(1)
            return vecdot(variance, gram.diagonal(dim1=-2, dim2=-1))

        weights = self.model.noise.precisions(self.squares(X, rows) + blur(variance), rows)
        if by_cell:
            matrix = (jacobian * weights[:, None]) @ jacobian.mT
        else:
            matrix = gram * weights.amax(-1)[:, None, None]
        diagonal = matrix.diagonal(dim1=-2, dim2=-1)
        diagonal += self._prior_precision(X, variance, rows)
        return matrix, 1 / diagonal, blur(1 / diagonal)

    def _prior_radius(self, X: Tensor, variance: Tensor, rows: Rows) -> Tensor:
        variance = variance if rows.prior_std is None else variance / rows.prior_std.square()
        return (whiten(X, rows).square() + variance).sum(-1)

    def _prior_precision(self, X: Tensor, variance: Tensor, rows: Rows) -> Tensor:
        weight = radial.weight(*self.prior_arguments(self._prior_radius(X, variance, rows)))[
            :, None
        ]
        return weight if rows.prior_std is None else weight / rows.prior_std.square()

    def _climb(self, X: Tensor, variance: Tensor, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """One round: new means and variances, and each row's gain in nats."""
        matrix, variance, blur = self._linearise(X, variance, rows)

        def objective(X: Tensor) -> tuple[Tensor, Tensor]:
            with torch.enable_grad():
                X = X.detach().requires_grad_()
                value = self.model.noise.log_bound(self.squares(X, rows) + blur, rows)
                radius = self._prior_radius(X, variance, rows)
                value = value + radial.log_density(*self.prior_arguments(radius))
                return value.detach(), torch.autograd.grad(value.sum(), X)[0]

        inverse, length = torch.linalg.inv_ex(matrix).inverse, torch.ones_like(X[:, :1])
        value, slope = objective(X)
        start = value
        for _ in range(_STEPS_A_ROUND):
            move = length * (inverse @ slope[..., None]).squeeze(-1)
            new_value, new_slope = objective(X + move)
            inverse = _bfgs_update(inverse, move, slope - new_slope)
            better = (new_value > value + 1e-9)[:, None]
            X, slope = torch.where(better, X + move, X), torch.where(better, new_slope, slope)
            value = torch.where(better[:, 0], new_value, value)
            length = torch.where(better, (2 * length).clamp(max=1), 0.4 * length)
        return X, variance, value - start

    def _missed_curvature(self, X: Tensor, variance: Tensor, matrix: Tensor, rows: Rows) -> Tensor:
        """What Gauss-Newton leaves off the diagonal: bending of f, and growth of its variance."""
        centre = self.squares(X, rows)
        weights = self.model.noise.precisions(centre, rows)
        change = []
        for offset in torch.diag_embed(_PROBE * variance.sqrt()).unbind(-2):
            rise = self.squares(torch.stack([X + offset, X - offset]), rows).mean(0) - centre
            by_cell = rise.dim() == 2
            change.append(vecdot(rise, weights) if by_cell else rise * weights.amax(-1))
        curvature = torch.stack(change, -1) / (_PROBE**2 * variance)
        total = curvature + self._prior_precision(X, variance, rows)
        return (total - matrix.diagonal(dim1=-2, dim2=-1)).clamp(min=0)

    @torch.no_grad()
    def infer(self, rows: Rows) -> RowPosterior:
        """By the guide's encoder if it has one, and by optimisation if not."""
        if self.guide.encoder is None:
            return self.optimise(rows)
        weights = {name: p.double() for name, p in self.guide.encoder.named_parameters()}
        mean, log_std = torch.func.functional_call(self.guide.encoder, weights, rows).chunk(2, -1)
        precision = ((-2 * log_std).exp() / self.share).diag_embed()
        return with_prior_where_empty(RowPosterior(mean, log_std.exp(), precision), rows)

    @torch.no_grad()
    def optimise(self, rows: Rows, rounds: int = ROUNDS) -> RowPosterior:
        X = self._nearest_anchor(rows)
        variance = torch.full_like(X, 1e-2) * (1 if rows.prior_std is None else rows.prior_std**2)
        moving = torch.arange(len(rows), device=X.device)
        for _ in range(rounds):
            X[moving], variance[moving], gain = self._climb(
                X[moving], variance[moving], rows[moving]
            )
            moving = moving[gain > _SETTLED]
            if not len(moving):
                break
        matrix, variance, _ = self._linearise(X, variance, rows)
        if rounds == ROUNDS:
            matrix += self._missed_curvature(X, variance, matrix, rows).diag_embed()
        std = (self.share * matrix.diagonal(dim1=-2, dim2=-1)).rsqrt()
        return with_prior_where_empty(RowPosterior(X, std, matrix), rows)


def with_prior_where_empty(posterior: RowPosterior, rows: Rows) -> RowPosterior:
    if isinstance(rows.count, Tensor):
        empty = rows.count == 0
        posterior.mean[empty] = 0 if rows.prior_mean is None else rows.prior_mean[empty]
        posterior.std[empty] = 1 if rows.prior_std is None else rows.prior_std[empty]
        posterior.precision[empty] = posterior.std[empty].pow(-2).diag_embed()
    return posterior


def _bfgs_update(inverse: Tensor, move: Tensor, change: Tensor) -> Tensor:
    """Update each row's inverse Hessian, unless its step met no curvature."""
    curvature = vecdot(move, change)[:, None]
    rho = torch.where(curvature > 1e-8, 1 / curvature, 0)
    image = (inverse @ change.nan_to_num()[..., None]).squeeze(-1)
    half = rho * ((1 + rho * vecdot(change.nan_to_num(), image)[:, None]) / 2 * move - image)
    update = move[..., None] * half[:, None]
    return inverse + update + update.mT
