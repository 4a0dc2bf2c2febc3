"""The few rows and cells that lie beyond the tail of all the others."""

import numpy as np
from scipy import stats

_CHANCE = 0.02  # that a sound tail loses a value
_FEWEST_SPACINGS = 10
_WILD_ROWS, _WILD_CELLS, _FEW = 0.05, 0.01, 5  # the greatest shares, or else that number
_FURTHER = 3  # times as far from the median as the next cell, at least


def _spacings(ordered: np.ndarray) -> np.ndarray:
    """In an exponential tail these are independent and alike (Renyi)."""
    return np.diff(ordered) * np.arange(1, len(ordered))


def _tail_size(count: int) -> int:
    return max(count // 10, _FEWEST_SPACINGS)


def tail_scale(ordered: np.ndarray) -> float:
    """The mean of the exponential law that the least of these follow, going down."""
    return float(_spacings(ordered)[: _tail_size(len(ordered))].mean())


def _detached(
    values: np.ndarray, share: float, chance: float, *, further: float = 1, least: float = 0
) -> np.ndarray:
    """A mask of the few least, if the gap above them is too wide for an exponential tail.

    The gap above k values is tested at the level chance / k (k + 1), and those add up to chance.
    The values below it must also lie so many times ``further`` below 0 than the next.
    The tail's scale is taken as ``least`` if ties make it smaller.
    """
    ordered = np.sort(values)
    spacings = _spacings(ordered)
    size = _tail_size(len(values))
    most = min(max(int(share * len(values)), _FEW), len(spacings) - 2 * size)
    for k in np.flatnonzero((ordered[:-1] < further * ordered[1:])[: max(most, 0)])[::-1] + 1:
        wide = stats.f.isf(chance / k / (k + 1), 2, 2 * size)
        if spacings[k - 1] > wide * max(spacings[k : k + size].mean(), least) > 0:
            return values < ordered[k]
    return np.zeros(len(values), bool)


def wild_rows(scores: np.ndarray) -> np.ndarray:
    """From their held-out log densities, whose tail is about exponential, with a scale over 1."""
    return _detached(scores, _WILD_ROWS, _CHANCE, least=1)


def wild_cells(cells: np.ndarray) -> np.ndarray:
    """A mask of those that stand out by their distance from their column's median.

    Over many columns, the chance of losing some sound cell is held to a half.
    """
    found = np.zeros(cells.shape, bool)
    chance = min(_CHANCE, 0.5 / max(cells.shape[1], 1))
    for j in np.flatnonzero(~np.isnan(cells).all(0)):
        far = np.abs(cells[:, j] - np.nanmedian(cells[:, j]))
        (rows,) = (far > 0).nonzero()
        found[rows, j] = _detached(-far[rows], _WILD_CELLS, chance, further=_FURTHER)
    return found
