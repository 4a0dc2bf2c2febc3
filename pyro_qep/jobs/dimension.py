"""How many things vary: the local rank of the decoded rows.

Around a row, its neighbours spread in as many directions as the table has dimensions. Noise adds
directions at small scales and curvature at large ones. Decoding takes most of the noise out, and
the scale is the smallest at which the spread stands clear of what is left.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.utils.extmath import randomized_svd

from ..fit import Fit

_MOST_ROWS = 1000
_CENTRES = 200  # rows whose neighbourhoods are measured
_CLEAR = 4.0  # noise variances that a neighbourhood must spread over
_LEFT = 0.7  # of the noise's variance, which a direction keeps if an axis follows it
_CUTS = 0.3, 0.45, 0.6  # of a true direction's spread: for the highest, the best and the lowest
_FULL = 0.9  # of that spread, along every axis, where the rows fill their axes


@dataclass(frozen=True)
class Dimension:
    best: int
    lowest: int
    highest: int
    limited: bool = False  #: by ``n_components``

    def __str__(self) -> str:
        if self.limited:
            return f"dimension at least {self.lowest}, as n_components limits it"
        span = f" (the data allow {self.lowest} to {self.highest})"
        return f"dimension {self.best}" + (span if self.lowest < self.highest else "")


def dimension(fit: Fit) -> Dimension:
    size = fit.model.n_columns - len(fit.settings.constant)
    most = min(fit.noise_axes.stop, size)
    if not most:  # Independent noise looks just like a ball that fills all columns.
        return Dimension(0, 0, size)
    points = _distinct(fit)
    rows, noise_share = _decoded(fit, points)
    ranks = local_ranks(rows, most)
    active = points[:, : fit.posterior.n_active]
    # An axis that the rows fill is a dimension, however weak. Noise fills the axes of clumps.
    if ranks[0, 1] and fills(active):
        ranks = ranks.clip(min(active.shape[1], most))
    best = int(ranks[0, 1])
    lowest = int(ranks.min())
    highest = int(ranks.max())
    # Ledermann's bound: past it, the columns' covariance cannot tell a factor from their noise.
    identified = int((2 * size + 1 - np.sqrt(8 * size + 1)) / 2)
    if best == size or (best >= identified and noise_share > 0.1):
        return Dimension(best, min(lowest, max(identified - 1, 0)), size)
    if best == fit.model.n_components:
        return Dimension(best, lowest, size, limited=True)
    return Dimension(best, lowest, highest)


def _distinct(fit: Fit) -> np.ndarray:
    """The embedding of some training rows, without copies."""
    points = np.unique(fit.embedding[0][:: -(-len(fit.embedding[0]) // (4 * _MOST_ROWS))], axis=0)
    return points[:: -(-len(points) // _MOST_ROWS)]


def _decoded(fit: Fit, points: np.ndarray) -> tuple[np.ndarray, float]:
    """The rows at these points in units of each column's noise, and the noise's typical share."""
    latent, shift = fit.unembedded(points)
    rows = (fit.decode(latent)[0] + shift) / fit.schema.units
    signal = rows.var(0)
    noise = fit.model.noise_variances().cpu().numpy()
    noise = np.where(np.isnan(noise), np.maximum(1 - signal, 0.05), noise)  # counts and levels
    varies = noise > 0
    rows = (rows - rows.mean(0))[:, varies] / np.sqrt(noise[varies])
    left, sizes, _ = randomized_svd(rows, 4 * fit.model.n_components, random_state=0)
    return left * sizes, float(np.median(noise[varies] / (noise + signal)[varies]))


def local_ranks(rows: np.ndarray, most: int) -> np.ndarray:
    """[scales, cuts], for rows whose noise has a variance of 1. The first scale is the best."""
    n_rows = len(rows)
    near = _neighbours(rows)
    count = _clear_count(rows, near)
    if _spreads(rows, near, count)[0] < 1 and rows.var(0).sum() > 100:
        return np.array([[1, 0, 0]])  # Clumps that are no wider than the noise
    found = []
    for own in (count, min(round(1.4 * count), n_rows - 1)):
        spreads = _spreads(rows, near, own)[: min(most, own)]
        spreads -= min(_LEFT, spreads[0] / 4)
        shares = _shares(spreads, n_rows, own)
        found.append([(shares > cut).sum() for cut in _CUTS])
    return np.array(found)


def fills(points: np.ndarray) -> bool:
    """Whether neighbours spread along all axes, once those have one scale.

    The neighbourhoods are the widest, since noise fills narrow ones.
    """
    count = len(points) // 5
    if not 1 < points.shape[1] <= count:
        return False
    points = points / (points.std(0) + 1e-300)
    spreads = _spreads(points, _neighbours(points), count)
    return bool(_shares(spreads, len(points), count)[-1] > _FULL)


def _clear_count(rows: np.ndarray, near: np.ndarray) -> int:
    """The fewest neighbours whose spread stands clear of the noise."""
    count = min(int(np.clip(len(rows) // 10, 7, 20)), len(rows) - 1)
    while _spreads(rows, near, count)[0] < _CLEAR and 1.4 * count <= len(rows) / 5:
        count = round(1.4 * count)
    return count


def _shares(spreads: np.ndarray, n_rows: int, count: int) -> np.ndarray:
    """Each spread, over the one that it would have if the rows filled that many dimensions."""
    usual = [_filled(n_rows, count, rank) for rank in range(1, len(spreads) + 1)]
    return np.minimum.accumulate(spreads / (spreads[0] + 1e-300) / usual)


def _neighbours(rows: np.ndarray) -> np.ndarray:
    return cdist(rows[:: -(-len(rows) // _CENTRES)], rows, "sqeuclidean").argsort(1)


def _spreads(rows: np.ndarray, near: np.ndarray, count: int) -> np.ndarray:
    """The median, over neighbourhoods, of each eigenvalue of their covariance."""
    groups = rows[near[:, : count + 1]]
    sizes = np.linalg.svd(groups - groups.mean(1, keepdims=True), compute_uv=False)
    return np.median(sizes, 0) ** 2 / max(count, 1)


@cache
def _filled(n_rows: int, count: int, rank: int) -> float:
    """The least of those over the greatest, where rows truly fill ``rank`` dimensions."""
    rows = np.random.default_rng(0).normal(size=(n_rows, rank))
    spreads = _spreads(rows, _neighbours(rows), count)
    return float(spreads[-1] / spreads[0])
