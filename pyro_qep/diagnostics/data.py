"""Arrays of draws as ArviZ data: an ``InferenceData`` in ArviZ 0.23, a ``DataTree`` in 1.x."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ..version import __version__

ArviZData: TypeAlias = Any  #: its class depends on ArviZ's version
_DIMS = {
    "X": ("row", "axis"),
    "fitted": ("row", "column"),
    "lengthscale": ("rank",),
    "distance": ("pair",),
}


def _distinct(names: Any) -> np.ndarray:
    """ArviZ selects by name, so repeated names get their position added."""
    index = pd.Index(names)
    if index.dtype.kind in "iu" and index.is_unique:
        return index.to_numpy()
    text = [str(name) if index.is_unique else f"{name} #{i}" for i, name in enumerate(index)]
    return np.array(text, dtype=object)


def to_arviz(
    draws: dict[str, np.ndarray],
    stats: dict[str, np.ndarray],
    observed: np.ndarray,
    rows: Any,
    columns: Any,
    attrs: dict[str, Any],
) -> Any:
    """``draws`` are [chain, draw, ...]. Among them, ``"Y"`` is the posterior predictive."""
    import xarray

    n_chains, n_draws, n_rows, n_axes = draws["X"].shape
    names = _distinct(range(n_rows) if rows is None else rows)
    coords = {
        "chain": np.arange(n_chains),
        "draw": np.arange(n_draws),
        "row": names,
        "column": _distinct(columns),
        "axis": _distinct([f"z{i + 1}" for i in range(n_axes)]),
        "rank": np.arange(n_axes),
    }
    if "distance" in draws:
        pairs = zip(*np.triu_indices(n_rows, 1), strict=True)
        coords["pair"] = _distinct([f"{names[i]} to {names[j]}" for i, j in pairs])
    attrs = attrs | {"inference_library": "pyro_qep", "inference_library_version": __version__}

    def dataset(variables: dict[str, tuple[tuple[str, ...], np.ndarray]]) -> Any:
        used = {dim: coords[dim] for dims, _ in variables.values() for dim in dims}
        return xarray.Dataset(variables, used, attrs)

    sample, draws = ("chain", "draw"), dict(draws)
    groups = {
        "posterior_predictive": dataset({"Y": ((*sample, "row", "column"), draws.pop("Y"))}),
        "observed_data": dataset({"Y": (("row", "column"), observed)}),
        "sample_stats": dataset({name: (sample, value) for name, value in stats.items()}),
    }
    if "log_likelihood" in draws:
        groups["log_likelihood"] = dataset({"Y": ((*sample, "row"), draws.pop("log_likelihood"))})
    posterior = {name: (sample + _DIMS.get(name, ()), value) for name, value in draws.items()}
    return container({"posterior": dataset(posterior), **groups})


def container(groups: dict[str, Any]) -> Any:
    import arviz
    import xarray

    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xarray.DataTree.from_dict(groups)
