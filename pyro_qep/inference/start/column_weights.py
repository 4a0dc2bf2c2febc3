"""How much say each column gets in the start, where each will have a noise of its own.

An axis that copies one normal column fits as well as that column's noise does, so nothing would
ever switch it off. A column that the others say nothing of must not start with an axis.
"""

import numpy as np
from scipy.stats import kurtosis, skew

from ...parts import Rows

_MOST_COLUMNS, _FEWEST_ROWS = 100, 40
_ASKED, _KNOWN, _NEIGHBOURS = 250, 800, 8
_ENOUGH = 0.4  # of a column's variance, predicted by the others


def _by_neighbours(values: np.ndarray) -> np.ndarray:
    asked = values[:_ASKED].astype(np.float32)
    known, guesses = values[:_KNOWN].astype(np.float32), np.empty_like(asked)
    squares = (known**2).sum(1) - 2 * asked @ known.T
    np.fill_diagonal(squares, np.inf)
    for j, (own, other) in enumerate(zip(asked.T, known.T, strict=True)):
        without = squares - other * (other - 2 * own[:, None])
        guesses[:, j] = other[np.argpartition(without, _NEIGHBOURS)[:, :_NEIGHBOURS]].mean(1)
    asked, guesses = asked - asked.mean(0), guesses - guesses.mean(0)
    norms = (asked**2).sum(0) * (guesses**2).sum(0)
    return (asked * guesses).sum(0).clip(min=0) ** 2 / (norms + 1e-12)


def weighed(rows: Rows, seed: int) -> Rows:
    n_rows, size = rows.values.shape
    if not 2 < size <= _MOST_COLUMNS or n_rows < max(_FEWEST_ROWS, 2 * size):
        return rows
    values = np.random.default_rng(seed).permutation(rows.values.double().cpu().numpy())
    values = (values - values.mean(0)) / (values.std(0) + 1e-12)
    own = 1 / np.linalg.inv(values.T @ values / n_rows + 1e-6 * np.eye(size)).diagonal()
    shares = 1 - own * n_rows / (n_rows - size)
    if shares.min() < _ENOUGH:
        shares = np.maximum(shares, _by_neighbours(values))
    weights = np.clip((shares - 0.04) / _ENOUGH, 0, 1)
    some = values[:, values.any(0)]
    flat = kurtosis(some) < -np.clip(3 * np.sqrt(24 / n_rows), 0.4, 0.8)  # three standard errors
    weights[np.flatnonzero(values.any(0))[flat | (np.abs(skew(some)) > 1)]] = 1
    return rows.holding(rows.values * rows.values.new_tensor(weights), rows.observed)
