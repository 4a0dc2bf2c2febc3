"""An order of elimination for a sparse matrix, by nested dissection of its graph."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

_LEAF = 16  # A part this small is factorised faster whole than cut again.


def _first_by(key: np.ndarray, part: np.ndarray) -> np.ndarray:
    """For each part, the index of its entry with the lowest key."""
    order = np.lexsort((key, part))
    return order[np.diff(part[order], prepend=-1) > 0]


def _separators(graph: sparse.csr_array, part: np.ndarray) -> np.ndarray:
    """A mask of nodes that cut each part: one level of a breadth-first search from its far end."""
    level = np.zeros(len(part), int)
    for _ in range(2):
        sources = _first_by(-level, part)
        level = dijkstra(graph, indices=sources, unweighted=True, min_only=True).astype(int)
    _, first, group, width = np.unique(
        part.astype(int) * len(part) + level,
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    owner, sizes = part[first], np.bincount(part)
    beyond = sizes.cumsum()[owner] - width.cumsum()
    before = sizes[owner] - width - beyond
    best = _first_by(-before * beyond / width, owner)  # Few nodes, between two large sides.
    whole = (sizes <= _LEAF) | (before * beyond == 0)[best]
    return whole[part] | (group == best[part])


def dissect(graph: sparse.csr_array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of fronts, from the last to be eliminated to the first.

    A front is the nodes that are eliminated together, [batch, k], and the later nodes that they
    are then coupled with, [batch, m]. The fronts of a batch do not touch each other's own nodes.
    """
    left = np.arange(graph.shape[0])
    gone = np.zeros(len(left), bool)
    while len(left):
        rows = graph[left]
        inner = rows[:, left]
        count, part = connected_components(inner, directed=False)
        cut, (inside, outside) = _separators(inner, part), rows.nonzero()
        touching = gone[outside]
        own, border = (
            sparse.csr_array((np.ones(len(nodes)), (parts, nodes)), (count, len(gone)))
            for parts, nodes in (
                (part[cut], left[cut]),
                (part[inside[touching]], outside[touching]),
            )
        )
        shapes = np.stack([np.diff(own.indptr), np.diff(border.indptr)], 1)
        for shape in np.unique(shapes, axis=0):
            alike = np.flatnonzero((shapes == shape).all(1))
            yield (
                own[alike].indices.reshape(len(alike), -1).astype(int),
                border[alike].indices.reshape(len(alike), -1).astype(int),
            )
        gone[left[cut]], left = True, left[~cut]
