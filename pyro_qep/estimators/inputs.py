"""Checks and conversions of the tables that users pass in."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from ..data.arrays import to_table
from ..data.frames import by_name, in_library_of, plain_labels, to_pandas
from ..data.table import blocks, read
from ..kinds import Columns
from ..lvm.assembly import COUPLINGS, layer_class
from ..text import listed

LARGEST_VALUE = 1e300
_KEPT_DTYPES = [
    np.float64,
    np.float32,
    np.float16,
    np.uint8,
    np.int16,
    np.uint16,
    np.int32,
    np.int64,
]


def labels_of(estimator: BaseEstimator) -> np.ndarray | None:
    """The columns' labels, if the table had any. ``feature_names_in_`` is only for text."""
    return vars(estimator).get("feature_names_in_", vars(estimator).get("_labels"))


def keep_labels(estimator: BaseEstimator, labels: np.ndarray | None) -> None:
    vars(estimator).pop("feature_names_in_", None)
    estimator._labels = labels
    if labels is not None and all(isinstance(label, str) for label in labels):
        estimator.feature_names_in_ = labels


def column_names(estimator: BaseEstimator) -> np.ndarray:
    labels = labels_of(estimator)
    return np.arange(estimator.n_features_in_) if labels is None else labels


def check_features(estimator: BaseEstimator, given: Any) -> None:
    """The ``input_features`` of ``get_feature_names_out``, in scikit-learn's words."""
    if given is None:
        return
    if list(given) != list(getattr(estimator, "feature_names_in_", given)):
        raise ValueError("input_features is not equal to feature_names_in_")
    if len(given) != (size := estimator.n_features_in_):
        raise ValueError(f"input_features should have length equal to {size}, not {len(given)}")


def plain_names(index: pd.Index) -> list[Any]:
    """Row names that JSON and netCDF can hold: whole numbers, or text."""
    return index.tolist() if index.dtype.kind in "iu" else [str(name) for name in index]


def like(estimator: BaseEstimator, X: Any, values: np.ndarray) -> Any:
    """``values`` as a data frame if X is one."""
    if not isinstance(frame := to_pandas(X), pd.DataFrame):
        return values
    columns = by_name(frame, labels_of(estimator)).columns
    return in_library_of(X, pd.DataFrame(values, frame.index, columns))


def tagged(tags: Any, estimator: Any) -> Any:
    """Tell scikit-learn what ``check_table`` takes."""
    known = isinstance(estimator.coupling, str) and estimator.coupling in COUPLINGS
    tags.input_tags.allow_nan = not known or layer_class(estimator.coupling).factorises
    tags.input_tags.sparse = True
    return tags


def check_table(
    estimator: BaseEstimator, X: Any, reset: bool, columns: Columns | None = None
) -> tuple[Any, bool]:
    """X as an array or CSR matrix, uncopied where it is one, and whether it has gaps."""
    X, columns = to_table(X), columns or Columns()
    if isinstance(X, pd.DataFrame) and reset:
        estimator._labels = plain_labels(X.columns)
    elif isinstance(X, pd.DataFrame):
        X = by_name(X, labels_of(estimator))
    X = columns.encode(X)
    X = _numeric_frame(X) if isinstance(X, pd.DataFrame) else X
    X = validate_data(
        estimator, X, reset=reset, accept_sparse="csr", dtype=_KEPT_DTYPES, ensure_all_finite=False
    )
    gaps = False
    for part in blocks(*X.shape) if X.dtype.kind == "f" else ():
        block = read(X, part)
        gaps |= bool(np.isnan(block).any())
        wild = np.abs(block) > min(LARGEST_VALUE, float(np.finfo(block.dtype).max))
        if wild.any():
            row, column = np.argwhere(wild)[0]
            raise ValueError(
                f"the table holds infinity, or a value past {LARGEST_VALUE:g}, in row "
                f"{part.start + row} of column {listed([column_names(estimator)[column]])}. "
                "Use NaN for a missing value."
            )
    columns.check(X, column_names(estimator))
    if gaps:
        layer_class(estimator.coupling).refuse("missing values (NaN)")
    return X, gaps


def _numeric_frame(frame: pd.DataFrame) -> pd.DataFrame:
    if all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in frame.dtypes):
        return frame
    columns = []
    for name, column in frame.items():
        try:
            if column.dtype.kind in "mMc":
                raise TypeError(f"it holds {column.dtype}")
            columns.append(
                pd.Series(column.to_numpy(float, na_value=np.nan), frame.index, name=name)
            )
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"column {name!r} is not numeric: {error}. For levels, see the option likelihood."
            ) from None
    return pd.concat(columns, axis=1)
