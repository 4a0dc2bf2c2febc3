"""Imputed values beside observed ones."""

from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from .labels import axes_or_new, plain

MOST_COLUMNS, _MOST_POINTS = 12, 300


def imputations(X: Any, completed: Any, *, ax: Axes | None = None) -> Axes:
    """Observed and imputed values of the numeric columns of X with the most gaps.

    ``completed`` is one filled table, or a list of them. Each column spans its observed range.
    """
    given = pd.DataFrame(X).infer_objects().select_dtypes("number").astype(float)
    tables = [pd.DataFrame(t) for t in (completed if isinstance(completed, list) else [completed])]
    gaps = given.isna().sum()[lambda n: (n > 0) & (n < len(given))].nlargest(MOST_COLUMNS)
    if gaps.empty or any(len(t) != len(given) or not set(gaps.index) <= set(t) for t in tables):
        raise ValueError("X must have gaps among its numbers, and completed its rows and columns")
    parts = []
    for place, name in enumerate(gaps.index):
        seen, missing = given[name].dropna(), given[name].isna().to_numpy()
        drawn = pd.concat([table[name][missing] for table in tables]).astype(float)
        for kind, values in (("observed", seen), ("imputed", drawn)):
            shown = np.quantile(values, np.linspace(0, 1, _MOST_POINTS), method="nearest")
            scaled = (shown - seen.min()) / (np.ptp(seen) or 1)
            parts.append(pd.DataFrame({"value": scaled, "place": place, "kind": kind}))
    ax = axes_or_new(ax, (7, 1.2 + 0.55 * len(gaps)))
    frame = pd.concat(parts, ignore_index=True)
    sns.boxenplot(frame, x="value", y="place", hue="kind", orient="h", gap=0.1, ax=ax)
    ax.set_yticks(range(len(gaps)), [f"{plain(name)} ({n:,} gaps)" for name, n in gaps.items()])
    ax.set(xlabel="from the least observed value, 0, to the greatest, 1", ylabel="")
    sns.move_legend(ax, "lower center", bbox_to_anchor=(0.5, 1), ncols=2, title="", frameon=False)
    return ax
