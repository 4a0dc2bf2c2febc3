"""What the training rows can add to the model's law for the gaps of one column.

A smooth mapping cannot say that a value repeats exactly. So a gap's law is a mixture: the model's,
and the column's own values in rows that share leaves with the gap's row in randomised trees.
"""

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor

_TREES = 48
_BAG = 0.6  # of the donors, that a tree sees
_CELLS_A_TERM = 10
_RIDGE = 0.01  # of the donors' weight


class Donors:
    """The rows that have a column, in the order of its ``values``.

    A row comes as its other cells, [n, C] and standardised: ``given`` with its gaps, and
    ``filled`` with the model's means in them. If ``leveled``, the values are codes of levels.
    """

    def __init__(
        self, values: np.ndarray, given: np.ndarray, filled: np.ndarray, *, leveled: bool
    ) -> None:
        self.order = np.argsort(values, kind="stable")[: np.isfinite(values).sum()]
        self.values = values[self.order]
        given = given[self.order]
        filled = filled[self.order]
        self.low = filled.min(0)
        self.high = filled.max(0)
        terms = _quadratic(filled)
        precision = terms.T @ terms + np.diag(np.full(terms.shape[1], terms.shape[1]))
        self.root = np.linalg.inv(np.linalg.cholesky(precision)).T
        self.bags = np.random.default_rng(0).random((_TREES, len(filled))) < _BAG
        target = (self.values - self.values.mean()) / (self.values.std() or 1)
        target = self.values[:, None] == np.unique(self.values) if leveled else target
        with config_context(skip_parameter_validation=True):
            self.trees = [
                ExtraTreeRegressor(random_state=t).fit((given, filled)[t % 2][bag], target[bag])
                for t, bag in enumerate(self.bags)
            ]
        self.members = self._leaves(given, filled).T.tocsr()

    def _leaves(self, *views: np.ndarray) -> sparse.csr_array:
        """Rows by the nodes of all trees, with a 1 for each leaf that a row falls in."""
        cells = [view.clip(-1e30, 1e30).astype(np.float32, order="C") for view in views]
        firsts = np.cumsum([0, *(tree.tree_.node_count for tree in self.trees)])
        leaves = [tree.apply(cells[t % 2], check_input=False) for t, tree in enumerate(self.trees)]
        index = (np.column_stack(leaves) + firsts[:-1]).ravel()
        n_rows = len(cells[0])
        starts = _TREES * np.arange(n_rows + 1)
        return sparse.csr_array((np.ones(len(index)), index, starts), (n_rows, firsts[-1]))

    def weights(
        self, given: np.ndarray, filled: np.ndarray, own: np.ndarray | None = None
    ) -> sparse.csr_array:
        """Rows by donors. The training rows ``own`` skip themselves, and trees that saw them."""
        leaves = self._leaves(given, filled)
        leaves.data /= np.diff(self.members.indptr)[leaves.indices]
        if own is not None:
            back = self.order.argsort()
            own = np.searchsorted(self.order, own, sorter=back)
            leaves.data *= ~self.bags[:, back[own]].T.ravel()
        found = leaves @ self.members
        if own is not None:
            found.data *= found.indices != np.repeat(back[own], np.diff(found.indptr))
        found.sort_indices()
        found.data /= np.repeat(found.sum(1), np.diff(found.indptr))
        return found

    def quantiles(
        self, weights: sparse.csr_array, levels: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray:
        """The donors' values at ``levels``, [K, n], each of the K under a Bayesian bootstrap."""
        found = []
        first = weights.indptr[:-1]
        last = weights.indptr[1:]
        for level in levels:
            bootstrap = generator.exponential(size=len(self.values))
            total = np.r_[0, np.cumsum(weights.data * bootstrap[weights.indices])]
            place = np.searchsorted(total, total[first] + level * (total[last] - total[first]))
            found.append(self.values[weights.indices[(place - 1).clip(first, last - 1)]])
        return np.array(found)

    def chances(self, weights: sparse.csr_array, n_levels: int) -> np.ndarray:
        return weights @ (self.values[:, None] == np.arange(n_levels)).astype(float)

    def reach(self, filled: np.ndarray) -> np.ndarray:
        """From 1 inside the donors' ranges to 0 at half a deviation outside, [n]."""
        outside = np.maximum(self.low - filled, filled - self.high).max(1)
        return (1 - 2 * outside).clip(0, 1)

    def terms(self, filled: np.ndarray) -> np.ndarray:
        """Those of a quadratic regression on the other cells, [n, P], orthonormal over the donors.

        Times a standard normal, they give the error of a mean learned from them, in spreads.
        """
        return _quadratic(filled) @ self.root


def _quadratic(cells: np.ndarray) -> np.ndarray:
    cells = cells.clip(-1e30, 1e30)
    return np.c_[np.ones(len(cells)), cells, (cells**2 - 1) / 2]


def trend(terms: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Slopes of errors on terms, [2, P]: those for one best value, and those for draws.

    The first are shrunk by James and Stein's rule. Shrinkage biases a pooled analysis, so the
    second are shrunk only for the terms that the cells do not suffice for.
    """
    n_cells, size = terms.shape
    slopes = np.linalg.pinv(terms.T @ terms + _RIDGE * np.eye(size)) @ terms.T @ errors
    fitted = terms @ slopes
    spare = np.array([size, max(size - n_cells / _CELLS_A_TERM, 0)])
    chance = spare * np.square(errors - fitted).sum() / max(n_cells - size, 1)
    return np.outer((1 - chance / (fitted @ fitted or 1)).clip(0) * (n_cells > size), slopes)


def best_share(truth: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """The second law's weight in the mixture with the least CRPS, from draws [K, n] of both."""

    def apart(a: np.ndarray, b: np.ndarray) -> float:
        return float(np.mean([np.abs(a - np.roll(b, k, 0)) for k in range(1, len(a))]))

    if not len(truth):
        return 0.0
    own = apart(first, first)
    between = apart(first, second)
    gain = np.abs(first - truth).mean() - np.abs(second - truth).mean() + between - own
    bend = 2 * between - own - apart(second, second)
    return float(np.clip(gain / bend, 0, 1)) if bend > 0 else 0.0


def best_share_of_chances(truth: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """Likewise by the Brier score, from chances [n, L].

    The first law wins one more cell, so a level that no donor has keeps a chance.
    """
    error = (truth[:, None] == np.arange(first.shape[1])) - first
    change = second - first
    return float(
        np.clip((error * change).sum() / ((change**2).sum() + 1e-30), 0, 1 - 1 / (len(truth) + 1))
    )
