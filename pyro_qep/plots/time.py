"""The latent axes over time."""

from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from ..estimators import QEPLVM
from .labels import axes_or_new, axis_name, legend


def trajectories(
    lvm: QEPLVM, X: Any = None, *, n_axes: int = 3, ax: Axes | None = None, **side: Any
) -> Axes:
    """The leading axes against time, with bands of two standard deviations, a line a sequence.

    Without X, those of the training rows; dates are then drawn only if ``time`` is given again.
    Dotted lines then mark the rows whose ``jump_proba_``, if there is one, is above a half.
    """
    check_is_fitted(lvm)
    if not lvm._fit.schema.side.timed:
        raise ValueError("the model was fitted without time or sequence")
    mean, std, known = lvm.embedding_, lvm.embedding_std_, lvm.model_.latents.side(slice(None))
    time, sequence = (part.cpu().numpy() for part in known.values())
    if X is not None:
        mean, std = map(np.asarray, lvm.transform(X, return_std=True, **side))
        time, sequence = np.arange(len(mean)), np.zeros(len(mean))
    time, sequence = (
        own if side.get(name) is None else np.ravel(side[name])
        for name, own in (("time", time), ("sequence", sequence))
    )
    time = pd.to_datetime(time, utc=True, format="ISO8601") if time.dtype.kind in "OU" else time
    ax = axes_or_new(ax, (8, 4))
    names = [axis_name(axis, lvm.axis_kinds_) for axis in range(min(n_axes, mean.shape[1]))]
    palette = dict(zip(names, sns.color_palette("tab10", len(names)), strict=True))
    for _, own in pd.DataFrame({"time": time}).sort_values("time").groupby(pd.Series(sequence)):
        for axis, colour in enumerate(palette.values()):
            middle, reach = mean[own.index, axis], 2 * std[own.index, axis]
            ax.plot(own["time"], middle, color=colour, linewidth=1)
            ax.fill_between(
                own["time"], middle - reach, middle + reach, color=colour, alpha=0.25, lw=0
            )
    for moment in time[lvm.jump_proba_ > 0.5] if X is None and hasattr(lvm, "jump_proba_") else ():
        ax.axvline(moment, color="0.4", linewidth=0.8, linestyle=":")
    legend(ax, palette)
    ax.set(xlabel="time", ylabel="latent coordinate")
    return ax
