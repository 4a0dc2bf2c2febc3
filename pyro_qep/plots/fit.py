"""How a fit went."""

from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from ..estimators import QEPLVM
from ..fit.loadings import standardised_loadings
from ..fit.posterior import ACTIVE_NATS
from .labels import axes_or_new, plain

_BLUE, _ORANGE = sns.color_palette("tab10", 2)


def relevance(lvm: QEPLVM, *, ax: Axes | None = None) -> Axes:
    """Each axis's information, with the line above which it counts as active."""
    check_is_fitted(lvm)
    ax, names = axes_or_new(ax), lvm.get_feature_names_out()
    sns.barplot(x=names, y=lvm.relevance_, color=_BLUE, ax=ax)
    for bar in ax.patches[len(ax.patches) - len(names) + lvm.n_active_dims_ :]:
        bar.set_facecolor("0.7")
    ax.axhline(ACTIVE_NATS, color="0.3", linestyle=":")
    step = -(-len(names) // 12)
    ax.set_xticks(range(0, len(names), step), names[::step], size=8)
    ax.set(
        ylabel="relevance (nats a row)", title=f"{lvm.n_active_dims_} of {len(names)} axes active"
    )
    ax.set_xlabel(lvm._fit.describe_axes(), size=8)
    return ax


def history(lvm: QEPLVM, *, ax: Axes | None = None) -> Axes:
    """The bound and q at each step. The first steps may lie below the frame."""
    check_is_fitted(lvm)
    ax, bound = axes_or_new(ax), lvm.elbo_history_
    sns.lineplot(
        x=np.arange(len(bound)), y=bound, color=_BLUE, linewidth=0.8, estimator=None, ax=ax
    )
    if len(bound) > 20:
        low, high = np.quantile(bound, [0.04, 1])
        ax.set_ylim(low - 0.3 * (high - low), high + 0.1 * (high - low))
    ax.set(xlabel="step", title=f"Training: q = {lvm.q_:.2f}")
    ax.set_ylabel("bound (nats a standardised row)", color=_BLUE)
    twin = ax.twinx()
    twin.plot(lvm.q_history_, color=_ORANGE)
    twin.set_ylim(0, 2.05)
    twin.set_ylabel("q", color=_ORANGE)
    return ax


def loadings(lvm: QEPLVM, n_columns: int = 20, *, ax: Axes | None = None) -> Axes:
    """The active axes' loadings, in standardised units, on the columns that drive them most."""
    check_is_fitted(lvm)
    ax, n_axes = axes_or_new(ax), max(lvm.n_active_dims_, 1)
    found = lvm._fit.derived(standardised_loadings)[:, :n_axes]
    places = np.argsort(np.argsort(-np.abs(found), axis=0), axis=0).min(1)
    chosen = np.argsort(places, kind="stable")[:n_columns]
    chosen = chosen[np.argsort(np.abs(found[chosen]).argmax(1), kind="stable")]
    most, bar = np.abs(found).max() or 1, {"label": "loading (standardised)"}
    sns.heatmap(found[chosen], cmap="vlag", vmin=-most, vmax=most, cbar_kws=bar, ax=ax)
    shares = enumerate(lvm.explained_variance_ratio_[:n_axes], 1)
    ax.set_xticks(np.arange(n_axes) + 0.5, [f"z{i}\n{share:.0%}" for i, share in shares], size=8)
    names = [plain(name) for name in lvm._fit.schema.labels[chosen]]
    ax.set_yticks(np.arange(len(chosen)) + 0.5, names, rotation=0, size=8)
    ax.set(title="Columns that drive each axis", xlabel="axis, and its share of the variance")
    ax.set_ylabel(_some_of(len(chosen), len(found)), size=8)
    return ax


def views(lvm: QEPLVM, *, ax: Axes | None = None) -> Axes:
    """``view_relevance_``. An axis that is dark in one line alone is private to that view."""
    found, ax = lvm.view_relevance_, axes_or_new(ax)
    bar, small = {"label": "relevance (nats a row)"}, found.size <= 60
    style = {"annot": small, "fmt": ".1f", "annot_kws": {"size": 7}}
    sns.heatmap(found.to_numpy(), cmap="Blues", vmin=0, cbar_kws=bar, ax=ax, **style)
    ax.set_xticks(np.arange(found.shape[1]) + 0.5, found.columns, size=8)
    ax.set_yticks(np.arange(len(found)) + 0.5, map(plain, found.index), rotation=0)
    ax.set_title("Which views use which axes")
    return ax


def outliers(lvm: QEPLVM, X: Any, *, ax: Axes | None = None, **side: Any) -> Axes:
    """The cells of the most distrusted rows of X, in the columns where they are most odd."""
    by_row, by_cell = lvm.outlier_scores(X, **side)
    index = X.index if isinstance(X, pd.DataFrame) else None
    return distrusted(by_row, pd.DataFrame(by_cell, index, lvm._fit.schema.labels), ax)


def distrusted(
    by_row: np.ndarray,
    by_cell: pd.DataFrame,
    ax: Axes | None,
    measure: str = "cell's distance, in deviations",
) -> Axes:
    rows, ax = np.argsort(-by_row)[:10], axes_or_new(ax)
    sizes = by_cell.iloc[rows].abs().fillna(0).to_numpy()
    cells, most = by_cell.iloc[rows, np.sort(np.argsort(-sizes.max(0))[:14])], sizes.max() or 1
    colours, least = ("vlag", -most) if (cells < 0).any(axis=None) else ("rocket_r", 0)
    bar = {"label": measure}
    sns.heatmap(cells.to_numpy(), cmap=colours, vmin=least, vmax=most, cbar_kws=bar, ax=ax)
    ticks = [f"{plain(by_cell.index[row])} ({by_row[row]:.3g})" for row in rows]
    ax.set_yticks(np.arange(len(rows)) + 0.5, ticks, rotation=0, size=8)
    heads = [plain(name) for name in cells]
    ax.set_xticks(np.arange(len(heads)) + 0.5, heads, rotation=60, ha="right", size=8)
    ax.set(ylabel="row (its score)", title="Most distrusted rows")
    ax.set_xlabel(_some_of(len(heads), by_cell.shape[1]), size=8)
    return ax


def _some_of(shown: int, count: int) -> str:
    return f"{shown} of {count:,} columns" if shown < count else ""


def validation(
    result: Any, quantity: str = "distance", moment: str = "mean", *, ax: Axes | None = None
) -> Axes:
    """SVI against NUTS, for the ``"mean"`` or ``"spread"`` of ``"distance"`` or ``"fitted"``."""
    ax, frame = axes_or_new(ax, (4.5, 4.5)), result.moments.loc[quantity]
    sns.scatterplot(frame, x=f"NUTS {moment}", y=f"SVI {moment}", s=14, linewidth=0, ax=ax)
    values = frame[[f"NUTS {moment}", f"SVI {moment}"]].to_numpy()
    ends = min(values.min(), 0), values.max()
    ax.plot(ends, ends, color="0.4", linestyle=":")
    ax.set_title(quantity + ("" if result.trusted else " (chains not to be trusted)"))
    return ax
