"""The latent space."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.colors import to_rgba_array
from matplotlib.dates import DateFormatter, date2num
from matplotlib.markers import MarkerStyle
from sklearn.neighbors import KNeighborsRegressor
from sklearn.utils.validation import check_is_fitted

from ..data.arrays import to_numpy
from ..estimators import QEPLVM
from ..jobs.map import Map
from . import labels as marks
from .labels import axes_or_new, axis_name, legend, literal
from .names import Names

_MOST_RINGS = 30
_RINGED = 0.2  # of the picture, which the rings may cover


def plane(lvm: QEPLVM, axes: tuple[int, int], first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A grid over two axes, [second, first, Q]. The other axes follow the rows nearby."""
    grid = np.stack(np.meshgrid(first, second), -1).reshape(-1, 2)
    rows = lvm.embedding_[:: max(len(lvm.embedding_) // 5000, 1)]
    nearby = KNeighborsRegressor(min(10, len(rows))).fit(rows[:, axes], rows)
    points = nearby.predict(grid)
    points[:, axes] = grid
    return points.reshape(len(second), len(first), -1)


def checked_axes(lvm: QEPLVM, axes: tuple[int, int]) -> tuple[int, int]:
    check_is_fitted(lvm)
    n_axes = lvm.embedding_.shape[1]
    if len(axes) != 2 or axes[0] == axes[1] or not all(0 <= axis < n_axes for axis in axes):
        raise ValueError(f"axes must be two different numbers from 0 to {n_axes - 1}, not {axes}")
    return axes[0], axes[1]


def latent(
    lvm: QEPLVM,
    labels: Any = None,
    *,
    axes: tuple[int, int] | None = None,
    background: bool = True,
    names: Mapping[int, object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Two axes of ``embedding_``, with rings of two standard deviations round a few rows.

    The background is darker where the decoder's predictive spread is larger. If only one axis is
    active, it is drawn against the row number. If more than two are, and no ``axes`` are named,
    this draws the map.

    :param names: to write beside rows, by their positions.
    """
    check_is_fitted(lvm)
    if axes is None and lvm.n_active_dims_ > 2:
        return overview(lvm, labels, names=names, ax=ax)
    axes = (0, 1) if axes is None else axes
    mean, std, n_rows = lvm.embedding_, lvm.embedding_std_, len(lvm.embedding_)
    if flat := tuple(axes) == (0, 1) and (mean.shape[1] == 1 or lvm.n_active_dims_ == 1):
        points, sizes = np.c_[mean[:, 0], np.arange(n_rows)], np.c_[std[:, 0], np.zeros(n_rows)]
    else:
        axes = checked_axes(lvm, axes)
        points, sizes = mean[:, axes], std[:, axes]
    ax = axes_or_new(ax, (7.5, 5.5))
    draw_rows(ax, points, sizes, labels, names or {})
    if background and not flat:
        _decoder_spread(ax, lvm, axes)
    ax.set(
        xlabel=axis_name(axes[0], lvm.axis_kinds_),
        ylabel="row" if flat else axis_name(axes[1], lvm.axis_kinds_),
    )
    return ax


def overview(
    lvm: QEPLVM,
    labels: Any = None,
    *,
    names: Mapping[int, object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """``map_``: all axes in one picture, with rings and ``names`` as in ``latent``."""
    places = lvm.map_
    some = _shuffled(len(places))[:_MOST_RINGS]
    spreads = np.zeros_like(places)
    chart = lvm._fit.derived(Map).chart
    spreads[some] = chart.spreads(lvm.embedding_[some], lvm.embedding_std_[some])
    ax = axes_or_new(ax, (7.5, 5.5))
    draw_rows(ax, places, spreads, labels, names or {})
    ax.set(xticks=[], yticks=[], xlabel="map1", ylabel="map2")
    return ax


def draw_rows(
    ax: Axes, points: np.ndarray, spreads: np.ndarray, labels: Any, names: Mapping[int, object]
) -> int:
    """Points, their key and some names. Returns how many rows, taken at random, have a ring."""
    n_rows = len(points)
    if labels is not None and len(labels) != n_rows:
        raise ValueError(f"there are {len(labels)} labels for {n_rows} rows")
    if len(names) > marks.MOST_NAMES or not all(0 <= row < n_rows for row in names):
        raise ValueError(f"names takes up to {marks.MOST_NAMES} rows, from 0 to {n_rows - 1}")
    texts = Names(ax)
    tints, markers = _styled(ax, labels, points, texts)
    for row, name in names.items():
        texts.add(name, points[row], beside=True)
    order = _shuffled(n_rows)  # No label hides the others.
    size = np.clip(12000 / n_rows, 0.6, 22)
    x, y = points[order].T
    dots = ax.scatter(x, y, size, tints[order], linewidths=0, rasterized=n_rows > 5000)
    shapes = {marker: MarkerStyle(marker) for marker in set(markers)}
    paths = {name: own.get_path().transformed(own.get_transform()) for name, own in shapes.items()}
    dots.set(zorder=2, paths=[paths[m] for m in (markers[order] if len(paths) > 1 else paths)])

    some = order[:_MOST_RINGS]
    shares = 4 * spreads[some] / np.ptp(points, axis=0).clip(1e-300)
    covered = np.cumsum(np.pi / 4 * shares.clip(max=1).prod(1))
    some = some[: max(np.searchsorted(covered, _RINGED), 3)]
    rings = EllipseCollection(
        4 * spreads[some, 0],
        4 * spreads[some, 1],
        np.zeros(len(some)),
        units="xy",
        offsets=points[some],
        offset_transform=ax.transData,
        facecolors="none",
        edgecolors=tints[some],
        linewidths=0.7,
        alpha=0.7,
    )
    ax.add_collection(rings, autolim=False)
    return len(some)


def _shuffled(n_rows: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n_rows)


def _styled(
    ax: Axes, labels: Any, points: np.ndarray, texts: Names
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's colour, [N, 4], and its marker; also draws the key."""
    discs = np.full(len(points), "o")
    if labels is None:
        return to_rgba_array(marks.PALETTE[:1]).repeat(len(points), 0), discs
    column = pd.Series(to_numpy(labels)).reset_index(drop=True)
    amounts = _amounts(column)
    if amounts is not None:
        low, high = np.nanquantile(amounts, [0.01, 0.99], method="nearest")
        key = ax.scatter([], [], c=[], cmap="viridis", vmin=low, vmax=high)
        dates = DateFormatter("%Y-%m-%d %H:%M") if column.dtype.kind == "M" else None
        bar = ax.figure.colorbar(key, ax=ax, format=dates, extend="both")
        literal(bar.ax.yaxis.label, column.name or "")
        grey = to_rgba_array(marks.GREY)
        return np.where(np.isnan(amounts)[:, None], grey, key.to_rgba(amounts)), discs
    names, styles = marks.styles(column)
    palette = {name: colour for name, (colour, _) in styles.items()}
    legend(ax, palette, column.name, [marker for _, marker in styles.values()])
    if len(styles) > 7:  # Too many to tell apart by colour.
        for name, centre in pd.DataFrame(points).groupby(names).median().iterrows():
            texts.add(name, centre, beside=False)
    tints, markers = zip(*(styles[name] for name in names), strict=True)
    return to_rgba_array(tints), np.array(markers)


def _amounts(column: pd.Series) -> np.ndarray | None:
    """The labels as numbers with NaN for a gap, unless they are better taken as levels."""
    if column.dtype.kind == "M":
        found = date2num(pd.to_datetime(column, utc=True).dt.tz_localize(None))
    else:
        found = pd.to_numeric(column.astype(object), errors="coerce").astype(float).to_numpy()
    worded = np.isnan(found) & column.notna() & (column.astype(object) != "")
    most = marks.FEW_LEVELS if column.dtype.kind in "fiuM" else marks.MOST_LABELS
    found = np.where(np.isinf(found), np.nan, found)
    return None if worded.any() or pd.Series(found).nunique() <= most else found


def _decoder_spread(ax: Axes, lvm: QEPLVM, axes: tuple[int, int]) -> None:
    limits = ax.get_xlim(), ax.get_ylim()
    grid = plane(lvm, axes, *(np.linspace(*limit, 40) for limit in limits))
    spread = lvm.inverse_transform(grid.reshape(1600, -1), return_std=True)[1].mean(1)
    shade = np.log(np.maximum(spread, 1e-6 * lvm.scale_.mean())).reshape(40, 40)
    ax.imshow(
        shade,
        extent=(*limits[0], *limits[1]),
        origin="lower",
        aspect="auto",
        cmap="Greys",
        interpolation="bicubic",
        vmax=shade.min() + 3 * np.ptp(shade) + 1e-9,
        zorder=0,
    )
