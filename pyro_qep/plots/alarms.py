"""The pictures of the command ``detect``. Rows are named by the index of their scores."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..estimators import QEPOutlierDetector
from .fit import distrusted
from .labels import plain


def control_chart(scores: pd.Series, detector: QEPOutlierDetector) -> Figure:
    figure = Figure(figsize=(11, 4.5), dpi=100, layout="constrained")
    ax, odd, limit = figure.subplots(), -scores.to_numpy(), -detector.offset_
    (flagged,) = (odd > limit).nonzero()
    ax.plot(odd, ".-", color="0.45", linewidth=0.5, markersize=3)
    ax.plot(flagged, odd[flagged], ".", color="tab:red")
    ax.axhline(limit, color="tab:red", linestyle=":")
    ticks = np.unique(np.linspace(0, len(odd) - 1, 11).astype(int))
    ax.set_xticks(ticks, map(plain, scores.index[ticks]), rotation=30, ha="right")
    ax.set_ylabel("oddness (nats below the median normal row)")
    rate = f"{100 * detector.false_alarm_rate:g}%"
    ax.set_title(f"{len(flagged):,} of {len(odd):,} rows pass the limit for {rate} false alarms")
    return figure


def blame(scores: pd.Series, surprise: pd.DataFrame, detector: QEPOutlierDetector) -> Figure:
    figure = Figure(figsize=(13, 5), dpi=100, layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(1, 2))
    flagged = surprise[scores.to_numpy() < detector.offset_].abs().fillna(0)
    counts = flagged.idxmax(axis=1).value_counts()[:14][::-1]
    left.barh(range(len(counts)), counts, color="tab:red")
    left.set_yticks(range(len(counts)), map(plain, counts.index), size=8)
    left.locator_params("x", integer=True)
    left.set(
        title="The leading column of each alarm", xlabel="alarms", xlim=(0, max(counts, default=1))
    )
    distrusted(-scores.to_numpy(), surprise, right, "surprise given the rest of the row")
    right.set_ylabel("row (its oddness)")
    return figure
