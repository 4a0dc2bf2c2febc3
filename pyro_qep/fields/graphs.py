"""Which nodes a signal, an image or a graph has, and which differences of them are increments."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

# Of the median gap in time. A shorter gap counts as this long, or rounding would swamp the solve.
SHORTEST_SPAN = 0.01


@dataclass(frozen=True)
class Graph:
    node: np.ndarray  # Each value's. Values at one time share a node.
    pairs: np.ndarray  # Neighbouring nodes, [edges, 2].
    differences: sparse.csr_array  # [increments, nodes]
    spans: np.ndarray  # Each increment's variance is in proportion to its span.
    shape: tuple[int, ...] | None  # Of the nodes, if they are a signal or an image.


def differences(pairs: np.ndarray, n_nodes: int) -> sparse.csr_array:
    """The matrix that takes the nodes' values to the second of each pair less the first."""
    entries = np.tile([-1.0, 1.0], len(pairs)), pairs.ravel(), 2 * np.arange(len(pairs) + 1)
    return sparse.csr_array(entries, (len(pairs), n_nodes))


def _joined(node: np.ndarray, pairs: np.ndarray, shape: tuple[int, ...] | None = None) -> Graph:
    return Graph(node, pairs, differences(pairs, node.max() + 1), np.ones(len(pairs)), shape)


def chain(time: np.ndarray, order: int) -> Graph:
    """Changes of level, or at ``order=2`` of slope. Time is counted in median gaps."""
    times, node = np.unique(time, return_inverse=True)
    if len(times) <= order:
        raise ValueError(f"order={order} needs values at {order + 1} different times or more")
    pairs = np.arange(len(times) - 1)[:, None] + [0, 1]
    steps = differences(pairs, len(times))
    gaps = np.diff(times)
    gaps = np.maximum(gaps / np.median(gaps), SHORTEST_SPAN)
    if order == 1:
        return Graph(node, pairs, steps, gaps, times.shape)
    slopes = sparse.diags_array(1 / gaps) @ steps
    return Graph(node, pairs, slopes[1:] - slopes[:-1], (gaps[1:] + gaps[:-1]) / 2, times.shape)


def grid(height: int, width: int) -> Graph:
    """Each pixel is joined to the one above it, and to the one on its left."""
    node = np.arange(height * width).reshape(height, width)
    ends = (node[:-1], node[1:]), (node[:, :-1], node[:, 1:])
    pairs = np.vstack([np.stack(two, -1).reshape(-1, 2) for two in ends])
    return _joined(node.ravel(), pairs, node.shape)


def network(size: int, edges: ArrayLike) -> tuple[Graph, np.ndarray]:
    """The graph, and the increment of each given edge. A pair that is given twice counts once."""
    edges = np.asarray(edges)
    if edges.ndim != 2 or edges.shape[1] != 2 or not len(edges) or edges.dtype.kind not in "iu":
        raise ValueError("edges must be one pair of integers or more, with the shape [edges, 2]")
    if (odd := ((edges < 0) | (edges >= size)).any(1) | (edges[:, 0] == edges[:, 1])).any():
        raise ValueError(
            f"an edge must join two different positions from 0 to {size - 1}, "
            f"but edge {odd.argmax()} is {edges[odd.argmax()].tolist()}"
        )
    pairs, increment = np.unique(np.sort(edges, 1).astype(int), axis=0, return_inverse=True)
    return _joined(np.arange(size), pairs), increment
