"""The latent axes over time."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from sklearn.utils.validation import check_is_fitted

from ..estimators import QEPLVM
from .labels import PALETTE, axes_or_new, axis_name, legend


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
    jumps = getattr(lvm, "jump_proba_", None) if X is None else None
    draw_paths(ax, time, sequence, mean[:, :n_axes], std[:, :n_axes], lvm.axis_kinds_, jumps)
    return ax


def draw_paths(
    ax: Axes,
    time: np.ndarray | pd.DatetimeIndex,
    sequence: np.ndarray,
    mean: np.ndarray,
    std: np.ndarray,
    kinds: list[str],
    jump_proba: np.ndarray | None,
) -> None:
    palette = dict(zip((axis_name(axis, kinds) for axis in range(mean.shape[1])), cycle(PALETTE)))
    for _, own in pd.DataFrame({"time": time}).sort_values("time").groupby(pd.Series(sequence)):
        for axis, colour in enumerate(palette.values()):
            middle, reach = mean[own.index, axis], 2 * std[own.index, axis]
            ax.plot(own["time"], middle, color=colour, linewidth=1)
            ax.fill_between(
                own["time"], middle - reach, middle + reach, color=colour, alpha=0.25, lw=0
            )
    for moment in () if jump_proba is None else time[jump_proba > 0.5]:
        ax.axvline(moment, color="0.4", linewidth=0.8, linestyle=":")
    if isinstance(time, pd.DatetimeIndex):
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    legend(ax, palette)
    ax.set(xlabel="time", ylabel="latent coordinate")
