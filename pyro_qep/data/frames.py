"""Data frames of any library, and their labels. Inside the package a frame is pandas'."""

from collections.abc import Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from ..text import listed


def plain(value: Any) -> Any:
    """A level or a label as JSON holds it."""
    if isinstance(value, tuple | list):
        return tuple(map(plain, value))
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Real | Decimal):
        whole = isinstance(value, Integral) or float(value).is_integer()
        return int(value) if whole else float(value)  # type: ignore[arg-type]
    return str(value)


def plain_labels(labels: Any) -> np.ndarray:
    return np.fromiter(map(plain, labels), object)


def declared_levels(column: pd.Series) -> list[Any]:
    """The levels that a column's type allows, whether or not they occur."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return list(map(plain, column.dtype.categories))
    return [False, True] if pd.api.types.infer_dtype(column) == "boolean" else []


def _foreign(value: Any) -> Any:
    if isinstance(value, pd.DataFrame | pd.Series):
        return None
    found = nw.from_native(value, eager_only=True, allow_series=True, pass_through=True)
    return found if isinstance(found, nw.DataFrame | nw.Series) else None


def _series(column: Any) -> pd.Series:
    """Their own ``to_pandas`` needs pyarrow, and rounds whole numbers that have gaps."""
    if column.dtype == nw.Enum:
        values = pd.Categorical(column.to_list(), column.dtype.categories, ordered=True)
    elif column.dtype.is_float() or (column.dtype.is_integer() and not column.null_count()):
        values = column.to_numpy()
    else:
        whole = str(column.dtype) if column.dtype.is_integer() else None  # pandas' names match.
        values = pd.array(column.to_list(), "boolean" if column.dtype == nw.Boolean else whole)
    return pd.Series(values, name=column.name)


def to_pandas(value: Any) -> Any:
    """Another library's frame or series as pandas'. Anything else is as it was."""
    if (found := _foreign(value)) is None:
        return value
    if isinstance(found, nw.Series):
        return _series(found)
    return pd.DataFrame({column.name: _series(column) for column in found.iter_columns()})


def in_library_of(X: Any, frame: pd.DataFrame, typed: bool = False) -> Any:
    """The frame in X's library. If ``typed``, columns take the types of X's of the same name."""
    found = _foreign(X)
    if found is None:
        return frame
    columns = {n: c.to_numpy() if c.dtype.kind == "f" else c.tolist() for n, c in frame.items()}
    casts = [
        nw.col(name).cast(dtype)
        for name, dtype in found.schema.items()
        if typed and name in columns and (dtype.is_numeric() or dtype in (nw.Enum, nw.Categorical))
    ]
    return nw.from_dict(columns, backend=found.implementation).with_columns(casts).to_native()


def index_of(X: object) -> pd.Index | None:
    return X.index if isinstance(X, pd.DataFrame) else None


def by_name(frame: pd.DataFrame, labels: np.ndarray | None) -> pd.DataFrame:
    """The columns with these labels, in order. They are compared as text, as a file has them."""
    if labels is None:
        return frame
    have, want = (pd.Index([str(plain(n)) for n in part]) for part in (frame.columns, labels))
    unnamed = labels.tolist() == list(range(len(labels))) and not want.isin(have).any()
    if unnamed or have.equals(want):
        return frame
    if (missing := ~want.isin(have)).any():
        raise ValueError(
            f"the table lacks columns that the model was fitted on: {listed(labels[missing])}"
        )
    if twice := [*have[have.duplicated() & have.isin(want)], *want[want.duplicated()]]:
        raise ValueError(f"columns cannot be matched, as these names are repeated: {listed(twice)}")
    return frame.iloc[:, have.get_indexer_for(want)]


def aligned(given: Any, X: Any, name: str) -> Any:
    """Side information in the order of X's rows, if both have an index of the same labels."""
    if isinstance(given, Mapping):
        return {key: aligned(part, X, name) for key, part in given.items()}
    if not isinstance(given, pd.DataFrame | pd.Series) or not isinstance(X, pd.DataFrame):
        return given
    own, wanted = given.index.to_flat_index(), X.index.to_flat_index()
    if len(own) != len(wanted) or own.equals(wanted):
        return given
    if (shared := wanted.isin(own)).all() and wanted.is_unique:
        return given.iloc[own.get_indexer(wanted)]
    if shared.any() and not any(index.equals(pd.RangeIndex(len(own))) for index in (own, wanted)):
        raise ValueError(
            f"the index of {name} differs from the table's, and their rows cannot be matched by "
            "label. Give them one index or, to match them by position, reset both."
        )
    return given
