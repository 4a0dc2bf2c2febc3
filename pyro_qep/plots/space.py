"""The latent space."""

from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.patheffects import withStroke
from sklearn.neighbors import KNeighborsRegressor
from sklearn.utils.validation import check_is_fitted

from ..estimators import QEPLVM
from ..jobs.map import Map
from .labels import MOST_LABELS, axes_or_new, axis_name, colours, legend, literal

_MOST_ELLIPSES = 500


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
    ax: Axes | None = None,
) -> Axes:
    """Two axes of ``embedding_``, with ellipses of two standard deviations on up to 500 rows.

    The background is darker where the decoder's predictive spread is larger. If only one axis is
    active, it is drawn against the row number. If more than two are, and no ``axes`` are named,
    this draws the map.
    """
    check_is_fitted(lvm)
    if axes is None and lvm.n_active_dims_ > 2:
        return overview(lvm, labels, ax=ax)
    axes = (0, 1) if axes is None else axes
    mean, std, n_rows = lvm.embedding_, lvm.embedding_std_, len(lvm.embedding_)
    if labels is not None and len(labels) != n_rows:
        raise ValueError(f"there are {len(labels)} labels for {n_rows} rows")
    if flat := tuple(axes) == (0, 1) and (mean.shape[1] == 1 or lvm.n_active_dims_ == 1):
        points, sizes = np.c_[mean[:, 0], np.arange(n_rows)], np.c_[std[:, 0], np.zeros(n_rows)]
    else:
        axes = checked_axes(lvm, axes)
        points, sizes = mean[:, axes], std[:, axes]
    ax = axes_or_new(ax, (7.5, 5.5))
    tints, order = _scatter(ax, labels, points)
    some = order[:_MOST_ELLIPSES]
    _ellipses(ax, points[some], 4 * sizes[some], tints[some])
    if background and not flat:
        _decoder_spread(ax, lvm, axes)
    ax.set(
        xlabel=axis_name(axes[0], lvm.axis_kinds_),
        ylabel="row" if flat else axis_name(axes[1], lvm.axis_kinds_),
    )
    return ax


def overview(lvm: QEPLVM, labels: Any = None, *, ax: Axes | None = None) -> Axes:
    """``map_``: all axes in one picture, with ellipses of one standard deviation on some rows."""
    places = lvm.map_
    if labels is not None and len(labels) != len(places):
        raise ValueError(f"there are {len(labels)} labels for {len(places)} rows")
    tints, order = _scatter(ax := axes_or_new(ax, (7.5, 5.5)), labels, places)
    some = order[: _MOST_ELLIPSES // 10]
    spreads = lvm._fit.derived(Map).chart.spreads(lvm.embedding_[some], lvm.embedding_std_[some])
    _ellipses(ax, places[some], 2 * spreads, tints[some])
    ax.set(xticks=[], yticks=[], xlabel="map1", ylabel="map2")
    return ax


def _ellipses(ax: Axes, points: np.ndarray, widths: np.ndarray, tints: np.ndarray) -> None:
    ellipses = EllipseCollection(
        widths[:, 0],
        widths[:, 1],
        np.zeros(len(points)),
        units="xy",
        offsets=points,
        offset_transform=ax.transData,
        facecolors=np.c_[tints, np.full(len(points), 0.12)],
        edgecolors=np.c_[tints, np.full(len(points), 0.35)],
        linewidths=0.5,
    )
    ax.add_collection(ellipses, autolim=False)


def _scatter(ax: Axes, labels: Any, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n_rows = len(points)
    tints = _tints(ax, labels, points)
    order = np.random.default_rng(0).permutation(n_rows)  # No label hides the others.
    style = {"s": np.clip(8000 / n_rows, 0.6, 22), "linewidth": 0, "rasterized": n_rows > 5000}
    sns.scatterplot(x=points[order, 0], y=points[order, 1], ax=ax, legend=False, **style)
    ax.collections[-1].set(facecolor=tints[order], zorder=2)
    return tints, order


def _tints(ax: Axes, labels: Any, points: np.ndarray) -> np.ndarray:
    """Each point's colour, [N, 3]; also draws the key."""
    if labels is None:
        return np.tile(sns.color_palette("tab10")[0], (len(points), 1))
    title = getattr(labels, "name", None)
    numbers = pd.to_numeric(pd.Series(np.asarray(labels, dtype=object)), errors="coerce")
    if numbers.notna().all() and numbers.nunique() > MOST_LABELS:
        key = ax.scatter([], [], c=[], cmap="viridis", vmin=numbers.min(), vmax=numbers.max())
        literal(ax.figure.colorbar(key, ax=ax).ax.yaxis.label, title or "")
        return key.to_rgba(numbers.to_numpy())[:, :3]
    names, palette = colours(labels)
    legend(ax, palette, title)
    if len(palette) > 10:  # Too many to tell apart by colour.
        halo = [withStroke(linewidth=2, foreground="white")]
        for name, centre in pd.DataFrame(points).groupby(names).median().iterrows():
            literal(
                ax.text(
                    centre[0], centre[1], "", size=7, ha="center", va="center", path_effects=halo
                ),
                name,
            )
    return np.array([palette[name] for name in names])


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
