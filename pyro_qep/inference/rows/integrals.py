"""Two ways to integrate over a new row's latents. Each gives its score, and weighted draws.

Every row uses the same fixed draws, so that its result does not depend on its company.
"""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from scipy.stats import chi2
from torch import Tensor
from torch.linalg import solve_triangular, vecdot

from ...data.table import Table, read
from ...distributions import radial
from ...parts import Latents, Rows
from ...parts.draws import choose, normal_points
from .embed import Embedder, RowPosterior
from .prior_draws import Pool, pool_for

DRAWS, MODES = 128, 3
_PROPOSED_ROWS = 64
_TAILS = 8  # the proposal's degrees of freedom
_APART = 3  # squared deviations an axis, beyond which an anchor may lead to another mode


@dataclass
class Integral:
    score: Tensor  # [n]
    X: Tensor  # [K, n, Q]
    weights: Tensor  # [K, n], which add up to 1

    def draw(self, generator: torch.Generator) -> Tensor:
        return self.X[choose(self.weights.T.log(), generator), torch.arange(len(self.score))]


def log_joint(embedder: Embedder, X: Tensor, rows: Rows, scoring: str) -> Tensor:
    """[K, n], with the layers' bound for that way of scoring."""
    runs = (embedder.run(X[group].contiguous(), rows) for group in embedder.groups(X))
    return torch.cat([run.by_row(scoring=scoring) for run in runs])


def _unless_empty(score: Tensor, embedder: Embedder, rows: Rows) -> Tensor:
    return score * ~embedder.prior.stands_alone(rows)


def _log_det(tril: Tensor) -> Tensor:
    return tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)


@cache
def _nodes(size: int) -> Tensor:
    """Fixed draws, [K, size], with the standard normal's first three moments exactly."""
    half = normal_points(max(16, size + 6), size)
    root = torch.linalg.cholesky(half.T @ half / len(half))
    half = solve_triangular(root.T, half, upper=True, left=False)
    return torch.cat([half, -half])


def gaussian_nodes(posterior: RowPosterior) -> tuple[Tensor, Tensor]:
    """Fixed draws [K, n, Q] from each row's Gaussian, and its entropy."""
    tril, size = torch.linalg.cholesky_ex(posterior.precision).L, posterior.mean.size(-1)
    X = solve_triangular(tril.mT, _nodes(size).T.to(tril), upper=True).permute(2, 0, 1)
    return X + posterior.mean, size / 2 * (radial.LOG_2PI + 1) - _log_det(tril)


@torch.no_grad()
def elbo(embedder: Embedder, rows: Rows, posterior: RowPosterior) -> Integral:
    """The evidence lower bound of one Gaussian."""
    X, entropy = gaussian_nodes(posterior)
    score = log_joint(embedder, X, rows, "elbo").mean(0) + entropy
    return Integral(_unless_empty(score, embedder, rows), X, torch.full_like(X[..., 0], 1 / len(X)))


@cache
def _points(size: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Evenly spread normal draws [K, size], factors that make them Student-t, and uniforms."""
    normal = normal_points(count, size + 2, seed=1)
    uniform = torch.special.ndtr(normal[:, :2])
    squares = torch.tensor(chi2.ppf(uniform[:, 1:].numpy(), _TAILS))
    return normal[:, 2:], (_TAILS / squares).sqrt(), uniform[:, 0]


def _drawn(means: Tensor, trils: Tensor, shares: Tensor, nodes: Tensor, uniform: Tensor) -> Tensor:
    """[K, n, Q], from each row's mixture: means [n, S, Q], precisions' factors, and shares."""
    each = torch.arange(len(means), device=means.device)
    chosen = each, (uniform[:, None, None] > shares.cumsum(1)[:, :-1]).sum(-1)
    offsets = solve_triangular(trils[chosen].mT, nodes[:, None, :, None], upper=True)
    return means[chosen] + offsets.squeeze(-1)


def modes(embedder: Embedder, rows: Rows, first: RowPosterior) -> tuple[Tensor, Tensor, Tensor]:
    """Means [n, S, Q], Cholesky factors of precisions, and rough log masses [n, S] of S modes.

    Each search starts at the best anchor that lies clear of the modes so far.
    """
    cost, anchors = embedder.distances(rows), embedder.anchors
    found = [first]
    pairs = (anchors[:, :, None] * anchors[:, None]).flatten(1)
    for _ in range(MODES - 1):
        mean, precision = found[-1].mean, found[-1].precision
        pull = (precision @ mean[..., None]).squeeze(-1)
        apart = precision.flatten(1) @ pairs.T - 2 * pull @ anchors.T + (pull * mean).sum(-1, True)
        cost = cost.masked_fill(apart < _APART * (mean.size(1) + 3), math.inf)
        found.append(embedder.optimise(rows, start=anchors[cost.argmin(-1)]))
    means = torch.stack([mode.mean for mode in found])
    trils = torch.linalg.cholesky_ex(torch.stack([mode.precision for mode in found])).L
    beside = means + 1e-4  # An empty row sits on the prior's spike.
    masses = log_joint(embedder, beside, rows, "importance") - _log_det(trils)
    return means.transpose(0, 1), trils.transpose(0, 1), masses.nan_to_num(-math.inf).T


#: Draws [K, n, Q], and their log density as a function of points and the prior mixture's there.
Proposal = tuple[Tensor, Callable[[Tensor, Any], Tensor]]


def _at_modes(means: Tensor, trils: Tensor, masses: Tensor, count: int) -> Proposal:
    size, shares = means.size(-1), (masses / 2).softmax(1)
    normal, stretch, uniform = (part.to(means) for part in _points(size, count))
    constant = math.lgamma((_TAILS + size) / 2) - math.lgamma(_TAILS / 2)
    constant -= size / 2 * math.log(_TAILS * math.pi)

    def log_density(X: Tensor, _: Any) -> Tensor:
        squares = ((X.transpose(0, 1)[:, None] - means[:, :, None]) @ trils).square().sum(-1)
        tails = (_TAILS + size) / 2 * (squares / _TAILS).log1p()
        return ((shares.log() + _log_det(trils))[..., None] - tails).logsumexp(1).T + constant

    return _drawn(means, trils, shares, normal * stretch, uniform), log_density


def _under_mixture(
    latents: Latents, mean: Tensor, tril: Tensor, rows: Rows, count: int
) -> Proposal:
    """One mode's Gaussian, with the mixture in place of the prior that it was found under."""
    precision, mixture = tril @ tril.mT, latents.mixture
    assert mixture is not None
    pull = (precision @ mean[..., None]).squeeze(-1)
    prior = latents.row_prior(rows).precision(mean, 1 / precision.diagonal(dim1=-2, dim2=-1))
    values, vectors = torch.linalg.eigh(precision - prior.diag_embed())
    precision = vectors * values.clamp(min=0)[:, None] @ vectors.mT
    means, trils, masses = mixture.times(pull, precision)
    normal, _, uniform = (part.to(mean) for part in _points(mean.size(1), count))

    def log_density(X: Tensor, mixed: Tensor) -> Tensor:
        evidence = vecdot(X, pull - (X.transpose(0, 1) @ precision).transpose(0, 1) / 2)
        return evidence + mixed - masses.logsumexp(1)

    return _drawn(means, trils, masses.softmax(1), -normal, uniform), log_density


def _propose(embedder: "RowEmbedder", rows: Rows, *found: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's own points and then its picks, with the log of how densely such draws fall."""
    (means, trils, masses), latents, pool = found, embedder.latents, embedder.pool
    picks, chances = pool.pick(rows) if pool else (means.transpose(0, 1)[:0], 0)
    own = DRAWS // 2 if embedder.quick else DRAWS
    count = own if latents.mixture is None else own // 2
    proposals = [_at_modes(means, trils, masses, count)]
    if latents.mixture is not None:
        best = torch.arange(len(rows), device=means.device), masses.argmax(1)
        proposals.append(_under_mixture(latents, means[best], trils[best], rows, count))
    X = torch.cat([*(draws for draws, _ in proposals), picks])
    law = pool.law if pool else latents.mixture
    mixed: Any = None if law is None else law.log_density(X)
    density = torch.stack([one(X, mixed) for _, one in proposals]).logsumexp(0) + math.log(count)
    if pool:
        density = density.logaddexp(mixed + math.log(len(pool)))
        density[own:] += chances
    return X, density


@torch.no_grad()
def importance(embedder: "RowEmbedder", rows: Rows, posterior: RowPosterior) -> Integral:
    """Importance sampling from a full-covariance Student-t law at the row's mode, and from a pool.

    Where there is no pool to find other modes, they are searched for. Under a mixture prior, half
    of the row's own draws follow it. Each point is weighed against all the proposals together.
    The total is unbiased, so its log is a lower bound in expectation.
    """
    if not embedder.guide.store.by_row():
        posterior = embedder.optimise(rows, start=posterior.mean)
    if embedder.quick:
        mean, precision = posterior.mean[:, None], posterior.precision[:, None]
        found = mean, torch.linalg.cholesky_ex(precision).L, torch.zeros_like(mean[..., 0])
    else:
        found = modes(embedder, rows, posterior)
    runs = torch.arange(len(rows), device=rows.values.device).split(_PROPOSED_ROWS)
    parts = [_propose(embedder, rows[run], *(part[run] for part in found)) for run in runs]
    X, density = (torch.cat(part, 1) for part in zip(*parts, strict=True))
    log_weights = log_joint(embedder, X, rows, "importance") - density
    return Integral(
        _unless_empty(log_weights.logsumexp(0), embedder, rows), X, log_weights.softmax(0)
    )


INTEGRALS = {"elbo": elbo, "importance": importance}


class RowEmbedder(Embedder):
    """For rows that are independent of one another."""

    @cached_property
    def pool(self) -> Pool | None:
        return pool_for(self)

    @property
    def quick(self) -> bool:
        """With a pool, one mode that is roughly placed does as well as three exact ones."""
        return self.pool is not None

    def enough_for(self, scoring: str) -> Embedder:
        if scoring != "importance" or not self.quick:
            return self
        rough = copy(self)
        rough.steps, rough.settled = 3, 0.5
        return rough

    def around_gaps(self, table: Table) -> np.ndarray | None:
        holed = np.isnan(read(table.source, slice(None))).any(1)
        return np.flatnonzero(holed) if holed.any() else np.arange(1)

    def integrate(self, rows: Rows, posterior: RowPosterior, scoring: str) -> Integral:
        return INTEGRALS[scoring](self, rows, posterior)
