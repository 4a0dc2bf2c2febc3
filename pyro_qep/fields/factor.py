"""Solves and the selected inverse of a sparse positive definite matrix, by batches of blocks."""

import numpy as np
from scipy import sparse

from .dissection import dissect

#: Of the fronts' entries. An image of 256 by 256 has 10 million, and needs about 0.7 GB.
MOST_ENTRIES = 60_000_000


class Pattern:
    """Where a symmetric matrix and its Cholesky factor are not zero. It is worked out once.

    A matrix of this pattern is a vector of ``size`` values, each at the place that ``find`` gives.
    """

    def __init__(self, graph: sparse.csr_array) -> None:
        self.n_nodes, fronts, entries = graph.shape[0], [], 0
        for own, border in dissect(graph):
            fronts.append((own, border, nodes := np.hstack([own, border])))
            if (entries := entries + nodes.size * nodes.shape[1]) > MOST_ENTRIES:
                raise ValueError(
                    f"the graph of {self.n_nodes:,} nodes is too large or too densely knit: its "
                    f"factorisation needs over {MOST_ENTRIES:,} entries. Work on it in pieces."
                )
        keys = [self._key(own[..., None], nodes[:, None]).ravel() for own, _, nodes in fronts]
        self.keys = np.sort(np.concatenate(keys))
        self.keys = self.keys[np.diff(self.keys, prepend=-1) > 0]
        self.size = len(self.keys)
        self.fronts = [
            (own, border, self.find(nodes[..., None], nodes[:, None]))
            for own, border, nodes in reversed(fronts)
        ]

    def _key(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.minimum(rows, columns) * self.n_nodes + np.maximum(rows, columns)

    def find(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The places of these entries. An entry and its mirror image share one."""
        return self.keys.searchsorted(self._key(rows, columns))


class Factor:
    """The block factorisation of the matrix P that has ``values`` in ``pattern``."""

    def __init__(self, pattern: Pattern, values: np.ndarray) -> None:
        self.pattern, self.blocks, values = pattern, [], values.copy()
        for own, _, places in pattern.fronts:
            k = own.shape[1]
            rows = values[places[:, :k]]
            root = np.linalg.inv(np.linalg.cholesky(rows[..., :k]))
            half = root @ rows[..., k:]
            update = half.mT @ half / 2  # Each entry off the diagonal arrives twice.
            np.einsum("...ii->...i", update)[:] *= 2
            np.subtract.at(values, places[:, k:, k:].ravel(), update.ravel())
            # Given the border b, the own nodes have this covariance, and the mean gain @ b.
            self.blocks.append((root.mT @ root, -root.mT @ half))

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """P^-1 times ``vectors``, [nodes, count]."""
        found, steps = vectors.copy(), list(zip(self.pattern.fronts, self.blocks, strict=True))
        for (own, border, _), (_, gain) in steps:
            np.add.at(found, border, gain.mT @ found[own])
        for (own, border, _), (covariance, gain) in reversed(steps):
            found[own] = covariance @ found[own] + gain @ found[border]
        return found

    def selected_inverse(self) -> np.ndarray:
        """The values of P^-1 within the pattern, by Takahashi's recursion."""
        found, steps = (
            np.empty(self.pattern.size),
            zip(self.pattern.fronts, self.blocks, strict=True),
        )
        for (own, _, places), (covariance, gain) in reversed(list(steps)):
            k = own.shape[1]
            found[places[:, :k, k:]] = cross = gain @ found[places[:, k:, k:]]
            found[places[:, :k, :k]] = covariance + cross @ gain.mT
        return found
