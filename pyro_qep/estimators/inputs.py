"""Checks and conversions of the tables that users pass in."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from ..inference.table import blocks, read
from ..lvm.assembly import COUPLINGS
from ..text import listed
from .kinds import Kinds
from .options import likelihood_class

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


def to_numpy(value: Any) -> Any:
    """Tensors as arrays, and NaN for what is masked or ``pd.NA``. Anything else is as it was."""
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().numpy()
    if isinstance(value, list | tuple) and any(isinstance(v, np.ma.MaskedArray) for v in value):
        value = np.ma.stack(value)
    if isinstance(value, np.ma.MaskedArray):
        numeric = value.dtype.kind in "fiub"
        holed = value.astype(float if numeric else object) if np.ma.is_masked(value) else None
        value = value.data if holed is None else np.ma.filled(holed, np.nan)
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.where(pd.isna(value), np.nan, value)
    return value


def to_table(X: Any) -> Any:
    X = to_numpy(X)
    nested = isinstance(X, list | tuple) and (cells := np.array(X, dtype=object)).ndim == 2
    return to_numpy(cells) if nested else X


def column_names(estimator: BaseEstimator) -> np.ndarray:
    return getattr(estimator, "feature_names_in_", np.arange(estimator.n_features_in_))


def plain_names(index: pd.Index) -> list[Any]:
    """Row names that JSON and netCDF can hold: whole numbers, or text."""
    return index.tolist() if index.dtype.kind in "iu" else [str(name) for name in index]


def like(estimator: BaseEstimator, X: Any, values: np.ndarray) -> Any:
    """``values`` as a data frame if X is one."""
    if not isinstance(X, pd.DataFrame):
        return values
    return pd.DataFrame(values, X.index, getattr(estimator, "feature_names_in_", X.columns))


def tagged(tags: Any, estimator: Any) -> Any:
    """Tell scikit-learn what ``check_table`` takes."""
    known = isinstance(estimator.coupling, str) and estimator.coupling in COUPLINGS
    tags.input_tags.allow_nan = not known or likelihood_class(estimator).factorises
    tags.input_tags.sparse = True
    return tags


def check_table(
    estimator: BaseEstimator, X: Any, *, reset: bool, kinds: Kinds | None = None
) -> tuple[Any, bool]:
    """X as an array or CSR matrix, uncopied where it is one, and whether it has gaps."""
    X, kinds = to_table(X), kinds or Kinds()
    X = kinds.encode(_by_name(estimator, X) if isinstance(X, pd.DataFrame) and not reset else X)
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
    kinds.check_counts(X, column_names(estimator))
    if gaps:
        likelihood_class(estimator).refuse("missing values (NaN)")
    return X, gaps


def _by_name(estimator: BaseEstimator, frame: pd.DataFrame) -> pd.DataFrame:
    if not hasattr(estimator, "feature_names_in_"):
        return frame
    missing = [name for name in estimator.feature_names_in_ if name not in frame.columns]
    if missing:
        raise ValueError(f"the table lacks columns that the model was fitted on: {listed(missing)}")
    return frame[list(estimator.feature_names_in_)]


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
