"""The size of the noise, from the residuals: one for all nodes, unless they show that it varies."""

import math

import numpy as np
from scipy.ndimage import uniform_filter

_NARROWEST = 32  # Nodes in a window. With fewer, the noise would take in the signal's own peaks.


def overall_variance(squares: np.ndarray, freedom: np.ndarray, first: float) -> float:
    """MacKay's step. The ``first`` guess counts as one value, and keeps the variance off 0."""
    return float((squares.sum() + first) / (max(freedom.sum(), 0) + 1))


def local_variances(
    squares: np.ndarray, freedom: np.ndarray, overall: float, shape: tuple[int, ...]
) -> np.ndarray:
    """The same step within a window around each node of a signal or an image.

    The window is that which best predicts each node's residuals from the other nodes'. Its log
    likelihood must pass that of one size for all by three times the log of their number.
    """
    freedom = freedom.clip(0)

    def surprise(variance: np.ndarray | float) -> float:
        return float(np.sum(freedom * np.log(variance) + squares / variance) / 2)

    best = np.full(len(squares), overall)
    least = surprise(overall_variance(squares, freedom, overall)) - 3 * math.log(len(squares))
    count = _NARROWEST
    while count < len(squares):
        side = int(count ** (1 / len(shape))) | 1
        near, free = (
            uniform_filter(part.reshape(shape), side, mode="constant").ravel() * side ** len(shape)
            for part in (squares, freedom)
        )
        found = surprise((near - squares + overall) / (free - freedom + 1))
        if found < least:
            least = found
            best = (near + overall) / (free + 1)
        count *= 4
    return best
