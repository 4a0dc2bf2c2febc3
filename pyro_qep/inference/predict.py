"""What follows from a new row's posterior: its score, its cells and how odd they are."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.linalg import solve_triangular, vecdot

from ..distributions import radial
from ..lvm import QEPLVMModel
from ..lvm.decoder import moments, normal_like, normal_points
from ..lvm.direct import whiten
from ..lvm.rows import Rows
from .embed import Embedder, RowPosterior


@cache
def _nodes(size: int) -> Tensor:
    """Fixed draws, [K, size], with the standard normal's first three moments exactly."""
    half = normal_points(max(16, size + 6), size)
    half = solve_triangular(
        torch.linalg.cholesky(half.T @ half / len(half)).T, half, upper=True, left=False
    )
    return torch.cat([half, -half])


def _draws(posterior: RowPosterior) -> tuple[tuple[Tensor, ...], Tensor]:
    """Draws of X in groups of [4, n, Q], and the entropy of the Gaussian they stand for."""
    tril = torch.linalg.cholesky_ex(posterior.precision).L
    size = tril.size(-1)
    offsets = solve_triangular(tril.mT, _nodes(size).T.to(tril), upper=True).permute(2, 0, 1)
    entropy = size / 2 * (radial.LOG_2PI + 1) - tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    return (posterior.mean + offsets).contiguous().split(4), entropy


@torch.no_grad()
def score(embedder: Embedder, rows: Rows, posterior: RowPosterior) -> Tensor:
    """Each row's evidence lower bound, [n], with the expectation over x taken on fixed draws."""
    model, (groups, entropy) = embedder.model, _draws(posterior)
    terms = []
    for X in groups:
        if model.coupling == "joint":
            data = _joint_gain(embedder, X, rows)
        else:
            data = model.noise.log_bound(embedder.squares(X, rows), rows)
        radius = whiten(X, rows).square().sum(-1)
        terms.append(data + radial.log_density(*embedder.prior_arguments(radius)))
    bound = torch.cat(terms).mean(0) + entropy
    bound = bound if rows.prior_std is None else bound - rows.prior_std.log().sum(-1)
    return bound * (rows.count > 0)


def _joint_gain(embedder: Embedder, X: Tensor, rows: Rows) -> Tensor:
    """bound(Y and the row) - bound(Y), with the unscaled K held fixed."""
    model, posterior = embedder.model, embedder.posterior
    noise, q, n_columns = model.noise.variance(), model.noise.q(), model.n_columns
    a, prior = embedder.features(X, rows)
    inducing, unexplained = vecdot(a @ posterior.covariance, a), prior - vecdot(a, a)
    residual = model.squares(a, prior, posterior, rows) - n_columns * (inducing + unexplained)
    size = model.n_rows * n_columns
    stretch = radial.log_variance(size, q)
    grown = model.radius + residual / (noise + inducing)
    gain = radial.log_density(grown.log(), size + n_columns, q, stretch)
    gain = gain - radial.log_density(model.radius.log(), size, q, stretch)
    return gain - n_columns / 2 * ((noise + inducing).log() + unexplained / noise)


@torch.no_grad()
def cells(embedder: Embedder, rows: Rows, posterior: RowPosterior) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation, [n, D], that each cell would have if it were missing."""
    first = second = spread = rows.values.new_zeros(())
    count = 0
    for X in _draws(posterior)[0]:
        mean, variance = moments(*embedder.features(X, rows), embedder.posterior)
        first, second = first + mean.sum(0), second + mean.square().sum(0)
        spread, count = spread + variance.sum(0), count + len(X)
    mean = first / count
    variance = (second / count - mean.square()).clamp(min=0) + spread / count
    squares = (rows.values - mean).square() + variance
    return mean, (variance + _noise_in_gaps(embedder, squares, rows)).sqrt()


def _noise_in_gaps(embedder: Embedder, squares: Tensor, rows: Rows) -> Tensor:
    """The noise variance of a missing cell. Under the row coupling it follows the row's others.

    The full row's q-ED is conditioned on the observed cells' squared radius r, with r replaced
    by its expectation. The m missing cells' squared radius t then has a density proportional to
    t^(m/2 - 1) p(r + t), whose mean is found on a grid in log t.
    """
    noise, n_columns = embedder.model.noise, embedder.model.n_columns
    if noise.coupling != "row" or rows.observed is None or not isinstance(rows.count, Tensor):
        return noise.variance()
    seen, missing = rows.count[:, None], (n_columns - rows.count[:, None]).clamp(min=1)
    r = vecdot(squares, rows.observed)[:, None] + noise.floor
    q = noise.q()
    grid = torch.linspace(-14, 14, 1121, dtype=r.dtype, device=r.device)
    log_t = (r * missing / seen.clamp(min=1)).log() + grid
    stretch = radial.log_stretch(n_columns, q, "process") - noise.log_typical
    log_p = missing / 2 * log_t + radial.log_density(
        log_t.logaddexp(r.log()), n_columns, q, stretch
    )
    mean = vecdot(log_p.softmax(-1), log_t.exp())[:, None] / missing
    return torch.where(seen > 0, mean, noise.variance())


@torch.no_grad()
def surprise(embedder: Embedder, rows: Rows, posterior: RowPosterior) -> Tensor:
    """Each cell's distance from its fit, in typical deviations of a cell; NaN in the gaps."""
    mean, variance = moments(*embedder.features(posterior.mean, rows), embedder.posterior)
    typical = embedder.model.noise.log_typical.exp() + embedder.model.noise.floor
    distance = (rows.values - mean).abs() / (typical + variance.clamp(max=typical)).sqrt()
    return distance if rows.observed is None else distance.masked_fill(rows.observed == 0, math.nan)


def draw_prior(model: QEPLVMModel, count: int, generator: torch.Generator) -> Tensor:
    """Latents of new rows. With priors by row, each takes that of a random training row."""
    X = normal_like(model.decoder.mean, (count, model.n_components), generator)
    if model.coupling != "joint":
        q, log_t = model.latent_q(), X.square().sum(-1, keepdim=True).log()
        X = X * radial.push_factor(log_t, q, radial.log_variance(model.n_components, q))
    row = torch.randint(model.n_rows, (count,), generator=generator, device=X.device)
    X = X if model.prior_std is None else X * model.prior_std[row]
    return X if model.prior_mean is None else X + model.prior_mean[row]


def draw_rows(model: QEPLVMModel, a: Tensor, prior: Tensor, generator: torch.Generator) -> Tensor:
    """Independent rows from the predictive distribution at features ``a``."""
    mean, variance = moments(a, prior, model.decoder.posterior)
    first, second = normal_like(mean, (2, *mean.shape), generator)
    return mean + variance.sqrt() * first + model.noise.push(second)
