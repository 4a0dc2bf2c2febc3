"""``smooth``: a signal, an image or values on a graph, without the noise and with the jumps."""

from dataclasses import dataclass, field
from numbers import Real

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from .data.arrays import to_numpy
from .data.by_row import times
from .data.frames import aligned
from .fields import graphs
from .fields.fitting import FieldFit, Fitter
from .fields.observations import Continuous, Counted, originals
from .fields.propagation import LOWEST_Q

MOST_VALUES, MOST_PIXELS = 1_000_000, 512**2
_BRIEF = 4  # A signal that is back within this many points has not changed its level.
_KINK_STEPS = 10  # A kink leaves its old line by one noise's standard deviation within these.


@dataclass(frozen=True)
class Smoothed:
    """What ``smooth`` returns. ``mean`` and ``std`` are those of the values without their noise.

    ``jump_proba`` is the probability that the level has changed by more than the noise's standard
    deviation: since the time before, from the pixel above or on the left, or along each edge.

    Two masks, shaped like the values, say which of them were left out: ``spikes`` stand
    alone, far from all their neighbours, and ``repeats`` only copy the reading before them.
    """

    mean: np.ndarray
    std: np.ndarray
    q: float
    jump_proba: np.ndarray
    spikes: np.ndarray
    repeats: np.ndarray
    _fit: FieldFit = field(repr=False)
    _node: np.ndarray = field(repr=False)

    def sample(
        self, n: int = 1, random_state: int | np.random.Generator | None = None
    ) -> np.ndarray:
        """Joint draws from the Gaussian approximation of the posterior: n like ``mean``."""
        draws = self._fit.draws(n, np.random.default_rng(random_state))
        return draws[self._node].T.reshape(n, *self.mean.shape)


def smooth(
    values: ArrayLike,
    *,
    time: ArrayLike | None = None,
    edges: ArrayLike | None = None,
    q: float | str = "learn",
    order: int = 1,
    likelihood: str = "continuous",
    exposure: ArrayLike | None = None,
    noise_std: float | None = None,
) -> Smoothed:
    """Remove noise and keep jumps, under a prior with q-exponential increments.

    :param values: a signal [n] or an image [height, width]. NaN, or a masked value, is a gap.
    :param time: for a signal, each value's time: numbers, dates or durations, in any order.
        By default, those in a Series' index, or else the values' order.
    :param edges: pairs of positions in ``values``, [edges, 2], which make it a graph.
    :param q: "learn", or a number from 0.05 to 2. At 2 the increments are Gaussian.
    :param order: 1 keeps jumps in the level, and 2 keeps kinks in a signal's trend.
    :param likelihood: "continuous", or "counts", whose rate is returned.
    :param exposure: for counts, the time or population that each was counted over.
    :param noise_std: the standard deviation of continuous values' noise. By default it is learned,
        and may vary along a signal or across an image.
    """
    given = to_numpy(values)
    values = _floats(given)
    if isinstance(given, pd.Series | pd.DataFrame):
        time = aligned(time, pd.DataFrame(given), "time")
        exposure = aligned(exposure, pd.DataFrame(given), "exposure")
    if (
        values.ndim not in (1, 2)
        or not 2 <= values.size <= (MOST_VALUES, MOST_PIXELS)[values.ndim - 1]
    ):
        raise ValueError(
            f"values must be a signal of 2 to {MOST_VALUES:,} numbers or an image of up to "
            f"{MOST_PIXELS:,}, and not of the shape {values.shape}"
        )
    if q != "learn" and not (isinstance(q, Real) and LOWEST_Q <= float(q) <= 2):
        raise ValueError(f"q must be 'learn' or a number from {LOWEST_Q} to 2, not {q!r}")
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order!r}")
    signal = values.shape[1:] in ((), (1,)) and edges is None
    if not signal and (time is not None or order == 2):
        raise ValueError("time= and order=2 are for a signal, not for an image or with edges=")
    copies = np.zeros(values.shape, bool)
    if signal:
        index = getattr(given, "index", None)
        if time is None and isinstance(
            index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex
        ):
            time = index
        moments = times(time, len(values))[0]
        source = originals(values.ravel(), moments)
        copies = (source != np.arange(len(values))).reshape(values.shape)
        graph = graphs.chain(moments[source], order)
    elif edges is None:
        graph = graphs.grid(*values.shape)
    elif values.ndim == 1:
        graph, increment = graphs.network(len(values), to_numpy(edges))
    else:
        raise ValueError(
            f"with edges=, values must have one dimension, not the shape {values.shape}"
        )
    _check_values(values.ravel(), graph)
    readings = np.where(copies, np.nan, values)
    fitter = Fitter(graph, _observed(readings, graph, likelihood, exposure, noise_std))
    try:
        fit = fitter.fit(None if q == "learn" else float(q))
    except np.linalg.LinAlgError:
        raise ValueError(
            "rounding swamped the solve. With order=2 a gap of many thousands of values does "
            "that: leave most of them out, and pass time=."
        ) from None
    jumps = _jumps(fit, graph, signal, order)
    if edges is None:
        by_node = np.zeros(fitter.field.n_nodes)
        np.maximum.at(by_node, graph.pairs[: len(jumps), 1], jumps)
        jumps = by_node[graph.node].reshape(values.shape) * ~copies
    else:
        jumps = jumps[increment]
    summary = fit.observations.summary(fit.posterior.nodes)
    mean, std = (part[graph.node].reshape(values.shape) for part in summary)
    spikes = fit.observations.spikes[graph.node].reshape(values.shape) & ~np.isnan(readings)
    return Smoothed(mean, std, fit.beliefs.law.q, jumps, spikes, copies, fit, graph.node)


def _floats(given: ArrayLike) -> np.ndarray:
    """Twice, since a list or a frame can hold ``pd.NA``."""
    return np.asarray(to_numpy(np.asarray(to_numpy(given))), float)


def _check_values(values: np.ndarray, graph: graphs.Graph) -> None:
    if np.isinf(values).any():
        raise ValueError(f"value {np.isinf(values).argmax()} is infinite. Write a gap as NaN.")
    if len(np.unique(graph.node[~np.isnan(values)])) < 2:
        raise ValueError("smooth needs values that are not NaN at two places or more")


def _observed(
    values: np.ndarray,
    graph: graphs.Graph,
    likelihood: str,
    exposure: ArrayLike | None,
    noise_std: float | None,
) -> Continuous | Counted:
    shape = values.shape
    values = values.ravel()
    seen = ~np.isnan(values)
    if likelihood == "continuous":
        if exposure is not None:
            raise ValueError("exposure= is for likelihood='counts'")
        if noise_std is not None and not (
            isinstance(noise_std, Real) and 0 < float(noise_std) < np.inf
        ):
            raise ValueError(f"noise_std must be one positive number, not {noise_std!r}")
        return Continuous(values, graph, None if noise_std is None else float(noise_std))
    if likelihood != "counts":
        raise ValueError(f"likelihood must be 'continuous' or 'counts', not {likelihood!r}")
    if noise_std is not None:
        raise ValueError("noise_std= is for continuous values: counts have Poisson noise")
    if (odd := seen & ((values < 0) | (values % 1 > 0))).any():
        raise ValueError(f"counts must be whole and not negative, but one is {values[odd][0]:g}")
    exposure = _floats(1.0 if exposure is None else exposure)
    if exposure.shape not in ((), shape):
        raise ValueError(f"exposure has the shape {exposure.shape}, and the counts {shape}")
    exposure = np.broadcast_to(exposure, shape).ravel()
    if not ((exposure > 0) & (exposure < np.inf))[seen].all():
        raise ValueError("exposure must be positive and finite wherever there is a count")
    return Counted(values, graph, exposure)


def _jumps(fit: FieldFit, graph: graphs.Graph, signal: bool, order: int) -> np.ndarray:
    noise = fit.observations.noise[graph.pairs[: len(graph.spans)]].max(1)
    limits = noise / np.sqrt(graph.spans) / (1 if order == 1 else _KINK_STEPS)
    jumps = fit.beliefs.law.beyond(fit.posterior.cavities, limits[:, None])
    if signal and order == 1:
        level = fit.posterior.nodes.mean[:, 0]
        # SciPy's median filter is wrong on some short signals, and in 1.15.0 it can crash.
        windows = sliding_window_view(np.pad(level, _BRIEF, "reflect"), 2 * _BRIEF + 1)
        lasting = np.median(windows, 1)
        jumps[abs(np.diff(level)) - abs(np.diff(lasting)) > noise / 2] = 0
        # Within a gap, each increment can think that it is the one that jumped.
        gap = (fit.nodes.precision[:-1, 0] > 0).cumsum()
        jumps /= np.bincount(gap, jumps).clip(1)[gap]
    return jumps
