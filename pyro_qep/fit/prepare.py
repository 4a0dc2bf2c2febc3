"""The one way in: from what a user passes to a checked table, its schema and the settings."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data import wild
from ..data.arrays import Named, Source, TableLike
from ..data.scaling import Spreads
from ..data.side import Side
from ..data.table import Table
from ..kinds import Columns, Limits, Ranges
from ..lvm import QEPLVMModel
from ..lvm.assembly import layer_class
from . import advice, options
from .checking import checked, opened
from .options import Options
from .schema import Schema
from .settings import Settings


@dataclass(frozen=True)
class Prepared:
    schema: Schema
    settings: Settings
    table: Table  # with gaps for its wild cells
    spreads: Spreads
    row_names: list[int] | list[str] | None


def prepare(
    X: TableLike, given: Options, model_class: type[QEPLVMModel] = QEPLVMModel, **side: object
) -> Prepared:
    """Names, kinds, limits and wild cells are settled here, for every estimator."""
    options.check(given)
    values, names = opened(X)
    if len(getattr(values, "shape", ())) == 2:
        options.check_memory(given, *values.shape)
    own_labels = names if isinstance(X, Named) else None
    columns = Columns.learn(values, given["likelihood"], given["views"], own_labels)
    source, gaps = checked(values, columns, names)
    n_rows, size = source.shape
    labels = np.arange(size) if names is None else names
    if gaps:
        layer_class(given["coupling"]).refuse("missing values (NaN)")
    tamed, fences = _without_wild_cells(source, columns, labels, given["coupling"])
    spreads = Spreads.of(tamed, given["standardize"], columns.raw, columns.views)
    advice.check_columns(spreads, labels)

    units = spreads.scales()
    raw = np.isin(np.arange(size), columns.raw)
    schema = Schema(
        columns,
        Side.learn(n_rows, given["n_components"], **side),
        center=np.where(raw, 0, spreads.center),
        scale=np.where(raw, 1, units),
        units=units,
        total_variance=float(np.square(spreads.spread / units).sum()),
        ranges=Ranges.learn(tamed, columns),
        fences=fences,
        names=names,
        layer=X.layer if isinstance(X, Named) else None,
    )
    Limits.of(schema.ranges, given["bounds"], columns, labels)  # Bad ones are refused now.
    _check_side(schema, given)
    noise = spreads.noise(given["noise"])
    settings = Settings(given, model_class, noise, given["n_inducing"], given["noise_floor"])
    table = schema.table(tamed, gaps or tamed is not source, **side)
    return Prepared(schema, settings, table, spreads, _row_names(X))


def _without_wild_cells(
    source: Source, columns: Columns, labels: np.ndarray, coupling: str
) -> tuple[Source, np.ndarray]:
    """And the fences that new rows are held to. A model that takes no gaps only warns."""
    fences = wild.fences(source)
    open_ends = np.full_like(fences, np.inf) * [[-1], [1]]
    fences[:, columns.with_levels] = open_ends[:, columns.with_levels]
    tamed, places = wild.tamed(source, fences)
    maskable = layer_class(coupling).factorises
    wild.name(source, places, labels, maskable)
    return (tamed, fences) if maskable else (source, open_ends)


def _check_side(schema: Schema, given: Options) -> None:
    if "exposure" in schema.side.given and not {"counts", "own"} & set(schema.kinds.values()):
        raise ValueError("exposure needs a column whose likelihood is 'counts'")
    if given["covariate_effect"] == "kernel" and not schema.side.covariates.size:
        raise ValueError("covariate_effect='kernel' needs covariates")


def _row_names(X: TableLike) -> list[int] | list[str] | None:
    """As JSON and netCDF can hold them: whole numbers, or text."""
    if not isinstance(X, pd.DataFrame):
        return None
    return X.index.tolist() if X.index.dtype.kind in "iu" else [str(name) for name in X.index]
