"""Two ways to integrate over a new row's latents. Each gives its score, and weighted draws.

Every row uses the same fixed draws, so that its result does not depend on its company.
"""

import math
from dataclasses import dataclass
from functools import cache

import torch
from scipy.stats import chi2
from torch import Tensor
from torch.linalg import solve_triangular

from ..distributions import radial
from ..parts import Rows
from ..parts.draws import normal_points
from .embed import Embedder, RowPosterior

GROUP = 4  # draws at a time
DRAWS, MODES = 128, 3
_TAILS = 8  # the proposal's degrees of freedom
_APART = 3  # squared deviations an axis, beyond which an anchor may lead to another mode


@dataclass
class Integral:
    score: Tensor  # [n]
    X: Tensor  # [K, n, Q]
    weights: Tensor  # [K, n], which add up to 1


def _log_joint(embedder: Embedder, X: Tensor, rows: Rows, bound: str) -> Tensor:
    """[K, n], with the likelihoods' method ``bound`` for the rows given X."""
    terms = []
    for some in X.contiguous().split(GROUP):
        pairs = zip(embedder.likelihoods, embedder.at(some, rows), strict=True)
        data = (getattr(likelihood, bound)(*pair) for likelihood, pair in pairs)
        terms.append(sum(data, embedder.latents.row_bound(some, 0, rows)))
    return torch.cat(terms)


def _log_det(tril: Tensor) -> Tensor:
    return tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)


@cache
def _nodes(size: int) -> Tensor:
    """Fixed draws, [K, size], with the standard normal's first three moments exactly."""
    half = normal_points(max(16, size + 6), size)
    root = torch.linalg.cholesky(half.T @ half / len(half))
    half = solve_triangular(root.T, half, upper=True, left=False)
    return torch.cat([half, -half])


@torch.no_grad()
def elbo(embedder: Embedder, rows: Rows, posterior: RowPosterior) -> Integral:
    """The evidence lower bound of one Gaussian."""
    tril, size = torch.linalg.cholesky_ex(posterior.precision).L, posterior.mean.size(-1)
    X = solve_triangular(tril.mT, _nodes(size).T.to(tril), upper=True).permute(2, 0, 1)
    X, entropy = X + posterior.mean, size / 2 * (radial.LOG_2PI + 1) - _log_det(tril)
    score = _log_joint(embedder, X, rows, "row_bound").mean(0) + entropy
    return Integral(score * (rows.count > 0), X, torch.full_like(X[..., 0], 1 / len(X)))


@cache
def _student(size: int) -> tuple[Tensor, Tensor]:
    """Evenly spread Student-t draws, [K, size], and a uniform number for each."""
    normal = normal_points(DRAWS, size + 2, seed=1)
    uniform = torch.special.ndtr(normal[:, :2])
    squares = torch.tensor(chi2.ppf(uniform[:, 1:].numpy(), _TAILS))
    return normal[:, 2:] * (_TAILS / squares).sqrt(), uniform[:, 0]


def modes(embedder: Embedder, rows: Rows, first: RowPosterior) -> tuple[Tensor, Tensor, Tensor]:
    """Means [S, n, Q], Cholesky factors of precisions, and rough log masses [S, n] of S modes.

    Each search starts at the best anchor that lies clear of the modes so far.
    """
    cost, anchors, found = embedder.distances(rows), embedder.anchors, [first]
    pairs = (anchors[:, :, None] * anchors[:, None]).flatten(1)
    for _ in range(MODES - 1):
        mean, precision = found[-1].mean, found[-1].precision
        pull = (precision @ mean[..., None]).squeeze(-1)
        apart = precision.flatten(1) @ pairs.T - 2 * pull @ anchors.T + (pull * mean).sum(-1, True)
        cost = cost.masked_fill(apart < _APART * (mean.size(1) + 3), math.inf)
        found.append(embedder.optimise(rows, start=anchors[cost.argmin(-1)]))
    means = torch.stack([mode.mean for mode in found])
    trils = torch.linalg.cholesky_ex(torch.stack([mode.precision for mode in found])).L
    masses = _log_joint(embedder, means, rows, "log_marginal") - _log_det(trils)
    return means, trils, masses.nan_to_num(-math.inf)


@torch.no_grad()
def importance(embedder: Embedder, rows: Rows, posterior: RowPosterior) -> Integral:
    """Importance sampling from a mixture of full-covariance Student-t laws at the row's modes.

    The mean weight is unbiased, so its log is a lower bound in expectation.
    """
    means, trils, masses = modes(embedder, rows, posterior)
    size, each = means.size(-1), torch.arange(len(rows), device=means.device)
    nodes, uniform = (part.to(means) for part in _student(size))
    shares = (masses / 2).softmax(0)
    chosen = (uniform[:, None, None] > shares.cumsum(0)[:-1]).sum(1)
    offsets = solve_triangular(trils.mT, nodes.T, upper=True).permute(3, 0, 1, 2)
    X = (offsets + means)[torch.arange(DRAWS)[:, None], chosen, each]
    squares = ((X.transpose(0, 1) - means[:, :, None]) @ trils).square().sum(-1)
    logs = (shares.log() + _log_det(trils))[..., None] - (_TAILS + size) / 2 * (
        squares / _TAILS
    ).log1p()
    constant = math.lgamma((_TAILS + size) / 2) - math.lgamma(_TAILS / 2)
    proposal = logs.logsumexp(0).T + constant - size / 2 * math.log(_TAILS * math.pi)
    log_weights = _log_joint(embedder, X, rows, "log_marginal") - proposal
    score = log_weights.logsumexp(0) - math.log(DRAWS)
    return Integral(score * (rows.count > 0), X, log_weights.softmax(0))


INTEGRALS = {"elbo": elbo, "importance": importance}
