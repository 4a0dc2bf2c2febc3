"""Where X may start. Each start is tried briefly, and the bound chooses."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import shortest_path
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA, KernelPCA
from sklearn.manifold import TSNE, trustworthiness
from sklearn.metrics.pairwise import pairwise_distances, pairwise_distances_argmin
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

from ...parts import Rows

STARTS = ("pca", "isomap", "tsne")
_NEIGHBOURS = 10
_FEWEST_FOR_NEIGHBOURS = 30
_REDUCED_COLUMNS = 50
_FEW_AXES = 3
_FAITHFUL = 0.987
_NEARLY_ALL = 0.999  # of the cells. The few others can start at their columns' means.
_STRAY = 5  # times the usual distance between neighbours


def automatic(n_rows: int, n_components: int, linear: bool) -> list[str]:
    if linear or n_rows < _FEWEST_FOR_NEIGHBOURS:
        return ["pca"]
    # With few axes, clusters that PCA and Isomap overlay cannot slide past each other later.
    return list(STARTS) if n_components <= _FEW_AXES else ["pca", "isomap"]


def prepare(
    rows: Rows, n_components: int, clip: bool, seed: int, interacts: bool = False
) -> np.ndarray:
    """The leading principal components of the rows, with gaps filled and covariates removed.

    With ``clip``, cells far from a low-rank fit are pulled in first, so that they do not decide
    who a row's neighbours are. An effect that ``interacts`` is removed within clusters too.
    """
    values = rows.values.double().cpu().numpy()
    if "covariates" in rows.side:
        design = rows.side["covariates"].double().cpu().numpy()
        values = values - design @ np.linalg.lstsq(design, values)[0]
    seen = np.ones(values.shape, bool) if rows.observed is None else rows.observed.cpu().numpy() > 0
    values = np.where(seen, values, 0)
    if min(values.shape) < 2 or not np.ptp(values, axis=0).any():
        return values[:, :1]
    if clip or seen.mean() < _NEARLY_ALL:
        values = _mend(values, seen, min(n_components, min(values.shape) // 2), clip, seed)
    values = _without_strays(values)
    reduced = principal(values, max(_REDUCED_COLUMNS, n_components), seed)
    if interacts and "covariates" in rows.side and len(values) >= _FEWEST_FOR_NEIGHBOURS:
        return principal(_within_clusters(reduced, design, seed), reduced.shape[1], seed)
    return reduced


def principal(values: np.ndarray, size: int, seed: int) -> np.ndarray:
    return PCA(min(size, *values.shape), random_state=seed).fit_transform(values)


def _within_clusters(reduced: np.ndarray, design: np.ndarray, seed: int) -> np.ndarray:
    """Regress the covariates out of each cluster, from coarse clusters to finer ones."""
    for size in (2, 3, 5, 8):
        if len(reduced) < _FEWEST_FOR_NEIGHBOURS * size // 2:
            break
        labels = KMeans(size, n_init=3, random_state=seed).fit_predict(reduced)
        for members in (labels == label for label in np.unique(labels)):
            own = design[members] - design[members].mean(0)
            gram = own.T @ own + np.eye(own.shape[1])
            reduced[members] -= design[members] @ np.linalg.solve(gram, own.T @ reduced[members])
    return reduced


def neighbour_map(reduced: np.ndarray, size: int, seed: int, long: bool = False) -> np.ndarray:
    steps, perplexity = 750 if long else 400, min(30, (len(reduced) - 1) / 3)
    tsne = TSNE(size, perplexity=perplexity, max_iter=steps, random_state=seed)
    tsne.set_params(init="pca" if reduced.shape[1] > 1 else "random")
    return PCA(size).fit_transform(tsne.fit_transform(reduced))


def _without_strays(values: np.ndarray) -> np.ndarray:
    """Put each row that is far from all others on its nearest ordinary row.

    Left alone, such rows would set the start's axes and take inducing inputs.
    """
    if len(values) < _FEWEST_FOR_NEIGHBOURS:
        return values
    distance = NearestNeighbors(n_neighbors=2).fit(values).kneighbors()[0][:, 1]
    stray = distance > max(_STRAY * np.median(distance), 0.5 * np.sqrt(values.var(0).sum()))
    if not stray.any() or stray.mean() > 1 / 3:
        return values
    mended = values.copy()
    mended[stray] = values[~stray][pairwise_distances_argmin(values[stray], values[~stray])]
    return mended


def _mend(values: np.ndarray, seen: np.ndarray, rank: int, clip: bool, seed: int) -> np.ndarray:
    mended = values
    for _ in range(5):
        pca = PCA(rank, random_state=seed)
        fitted = pca.inverse_transform(pca.fit_transform(mended))
        residual = np.where(seen, values - fitted, 0)
        limit = 2 * np.sqrt(np.mean(residual[seen] ** 2)) if clip else np.inf
        mended = fitted + np.clip(residual, -limit, limit)
    return mended


def candidate(name: str, reduced: np.ndarray, n_components: int, seed: int) -> np.ndarray:
    """[n, up to Q] coordinates from the output of ``prepare``, widest axis first."""
    size = min(n_components, reduced.shape[1])
    if name == "pca" or len(reduced) < 4 or not np.ptp(reduced, axis=0).any():
        return reduced[:, :size]
    if name == "tsne":
        return neighbour_map(reduced, min(size, 3), seed)
    lengths = pairwise_distances(reduced)
    along = _geodesics(reduced, lengths)
    # Straight distances give back the fine detail that a few axes of geodesic ones lose.
    return _scaled(along**2 / np.mean(along**2) + lengths**2 / np.mean(lengths**2), size, seed)


def unrolled(reduced: np.ndarray, most: int, seed: int) -> np.ndarray | None:
    """Isomap in the fewest axes, up to ``most`` and three, that keep the rows' neighbours."""
    most = min(most, _FEW_AXES, reduced.shape[1])
    if most < 1 or len(reduced) < _FEWEST_FOR_NEIGHBOURS or not np.ptp(reduced, axis=0).any():
        return None
    points = _scaled(_geodesics(reduced, pairwise_distances(reduced)) ** 2, most, seed)
    for size in range(1, most + 1):
        if trustworthiness(reduced, points[:, :size], n_neighbors=_NEIGHBOURS) > _FAITHFUL:
            return points[:, :size]
    return None


def _scaled(squares: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Classical multidimensional scaling of squared distances."""
    solver = "arpack" if len(squares) > 20 * size + 200 else "dense"
    scaling = KernelPCA(size, kernel="precomputed", eigen_solver=solver, random_state=seed)
    return scaling.fit_transform(-0.5 * squares)


def _geodesics(points: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Isomap's distances, along mutual neighbours and a spanning tree.

    One-sided neighbours would let a lone point at the rim of a fold cut across it.
    """
    lengths = np.maximum(lengths, 1e-6 * lengths.max())  # To the graph routines, 0 is no edge.
    near = kneighbors_graph(points, min(_NEIGHBOURS, len(points) - 1))
    tree = _spanning_tree(lengths)
    return shortest_path(near.multiply(near.T).multiply(lengths).maximum(tree + tree.T), "D")


def _spanning_tree(lengths: np.ndarray) -> sparse.csr_array:
    """By Prim's method. SciPy's sorts all N^2 edges, which takes ten times as long."""
    rows = np.arange(len(lengths))
    parent, nearest, outside = 0 * rows, lengths[0].copy(), rows > 0
    for _ in rows[1:]:
        outside[new := np.where(outside, nearest, np.inf).argmin()] = False
        closer = outside & (lengths[new] < nearest)
        parent[closer], nearest[closer] = new, lengths[new, closer]
    return sparse.csr_array((nearest[1:], (rows[1:], parent[1:])), lengths.shape)


def noise_between_neighbours(rows: Rows) -> float:
    """A first guess at the noise variance: half the typical square of nearest rows' differences.

    A clean table then starts sharp, and keeps fine structure that a blurred start would lose.
    """
    some = rows[:: max(len(rows) // 1000, 1)]
    values = some.values.double().cpu().numpy()
    squares = pairwise_distances(values[::5], values)  # Few shared cells would agree by chance.
    np.fill_diagonal(squares[:, ::5], np.inf)
    holed = values if some.observed is None else np.where(some.observed.cpu(), values, np.nan)
    apart = np.ma.masked_invalid(holed[::5] - holed[squares.argmin(1)]) ** 2
    return float(np.clip(np.median(apart.mean(1).filled(np.inf)) / 2, 3e-3, 0.5))
