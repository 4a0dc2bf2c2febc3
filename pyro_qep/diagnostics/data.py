"""Arrays of draws as ArviZ data: an ``InferenceData`` in ArviZ 0.23, a ``DataTree`` in 1.x."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ..version import __version__

ArviZData: TypeAlias = Any  #: its class depends on ArviZ's version
Dims = dict[str, tuple[str, ...]]
_DIMS: Dims = {
    "X": ("row", "axis"),
    "Y": ("row", "column"),
    "fitted": ("row", "column"),
    "distance": ("pair",),
}
_LIBRARY = {"inference_library": "pyro_qep", "inference_library_version": __version__}
_COPIES = 200
_BLUR = 1e-7  # nats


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
    dims: Dims,
    own: dict[str, dict[str, np.ndarray]],
) -> Any:
    """``draws`` are [chain, draw, ...]. Among them, ``"Y"`` is the posterior predictive.

    :param dims: the names of a draw's first dimensions, where it has any.
    :param own: further arrays, by group.
    """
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
    attrs = attrs | _LIBRARY

    def dataset(arrays: dict[str, np.ndarray], lead: tuple[str, ...]) -> Any:
        variables = {}
        for name, value in arrays.items():
            known = (*lead, *(_DIMS | dims).get(name, ()))
            label = name.replace("/", ".")  # netCDF takes no slash.
            rest = (f"{label}_dim_{i - len(lead)}" for i in range(len(known), value.ndim))
            variables[label] = (*known, *rest), value
        used = {dim for known, _ in variables.values() for dim in known}
        return xarray.Dataset(variables, {n: coords[n] for n in coords if n in used}, attrs)

    groups = {
        "posterior": {name: value for name, value in draws.items() if name != "Y"},
        "posterior_predictive": {"Y": draws["Y"]},
        "observed_data": {"Y": observed},
        "sample_stats": stats,
    }
    for group, arrays in own.items():
        groups[group] |= arrays
    sample = {group: () if group == "observed_data" else ("chain", "draw") for group in groups}
    return container({group: dataset(arrays, sample[group]) for group, arrays in groups.items()})


def held_out_to_arviz(held_out: np.ndarray, fold: np.ndarray, rows: pd.Index | None) -> ArviZData:
    """Rows' held-out log densities, such that ArviZ's leave-one-out gives them back.

    They stand as a log likelihood that is the same in every draw, so no draw is reweighed. ArviZ
    cannot fit a tail to equal weights, so the copies are spread evenly over 1e-7 nats either way.
    """
    import xarray

    names = {"row": _distinct(range(len(fold)) if rows is None else rows)}
    sample = {"chain": [0], "draw": np.arange(_COPIES)}
    blur = np.linspace(-_BLUR, _BLUR, _COPIES)[None]
    attrs = {"method": "k-fold", "note": "The draws are copies of constant_data.held_out."}
    groups: dict[str, tuple[dict, dict]] = {
        "posterior": ({"blur": (list(sample), blur)}, sample),
        "log_likelihood": ({"Y": ([*sample, "row"], held_out + blur[..., None])}, sample | names),
        "constant_data": ({"held_out": ("row", held_out), "fold": ("row", fold)}, names),
    }
    return container({n: xarray.Dataset(*parts, attrs | _LIBRARY) for n, parts in groups.items()})


def container(groups: dict[str, Any]) -> Any:
    import arviz
    import xarray

    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xarray.DataTree.from_dict(groups)
