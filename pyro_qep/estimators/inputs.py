"""Checks and conversions of the tables and side information that users pass in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from ..inference.table import blocks, read
from ..lvm.model import refuse_if_joint
from ..text import listed

LARGEST_VALUE = 1e300
MOST_LEVELS = 500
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
    return value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else value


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


def tagged(tags: Any, coupling: str) -> Any:
    """Tell scikit-learn what ``check_table`` takes."""
    tags.input_tags.allow_nan, tags.input_tags.sparse = coupling != "joint", True
    return tags


def check_table(estimator: BaseEstimator, X: Any, *, reset: bool) -> tuple[Any, bool]:
    """X as an array or CSR matrix, uncopied where it is one, and whether it has gaps."""
    X = to_numpy(X)
    if isinstance(X, pd.DataFrame):
        X = _numeric_frame(X if reset else _by_name(estimator, X))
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
    if gaps:
        refuse_if_joint(estimator.coupling, "missing values (NaN)")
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
            raise ValueError(f"column {name!r} is not numeric: {error}") from None
    return pd.concat(columns, axis=1)


def check_prior(value: Any, name: str, n_rows: int, n_components: int) -> np.ndarray | None:
    """A number, [N] or [N, k] is for the first axes; the others keep the standard prior."""
    if value is None:
        return None
    given = np.asarray(to_numpy(value), dtype=float)
    given = np.full(n_rows, given) if given.ndim == 0 else given
    given = given[:, None] if given.ndim == 1 else given
    if given.ndim != 2 or len(given) != n_rows or given.shape[1] > n_components:
        raise ValueError(
            f"{name} must have {n_rows} rows and at most {n_components} columns, not {given.shape}"
        )
    if not np.isfinite(given).all() or (name == "prior_std" and (given <= 0).any()):
        raise ValueError(f"{name} must be finite" + " and positive" * (name == "prior_std"))
    full = np.full((n_rows, n_components), float(name == "prior_std"))
    full[:, : given.shape[1]] = given
    return full


@dataclass
class Covariates:
    """Numbers are standardised. Text, booleans and categoricals become centred indicators."""

    columns: list[dict[str, Any]]

    @classmethod
    def learn(cls, given: Any, n_rows: int) -> "Covariates":
        columns: list[dict[str, Any]] = []
        for name, column in _frame(given, n_rows).items():
            if column.dtype.kind in "fiu":
                std = float(column.std(ddof=0)) or 1.0
                columns.append({"name": name, "mean": float(column.mean()), "std": std})
                continue
            shares = column.astype(str).value_counts(normalize=True).sort_index()
            if len(shares) > MOST_LEVELS:
                raise ValueError(
                    f"covariate {name!r} has {len(shares)} levels; the limit is {MOST_LEVELS}"
                )
            columns.append({"name": name, "levels": list(shares.index), "mean": list(shares)})
        return cls(columns)

    @property
    def names(self) -> list[str]:
        return [column["name"] for column in self.columns]

    @property
    def size(self) -> int:
        return sum(np.size(column["mean"]) for column in self.columns)

    def encode(self, given: Any, n_rows: int) -> np.ndarray | None:
        if (given is None) != (not self.columns):
            raise ValueError(
                f"the model was fitted with the covariates {listed(self.names)}: pass them too"
                if self.columns
                else "the model was fitted without covariates"
            )
        if given is None:
            return None
        frame = _frame(given, n_rows)
        if not isinstance(given, pd.DataFrame) and frame.shape[1] == len(self.columns):
            frame.columns = self.names
        if missing := [name for name in self.names if name not in frame]:
            raise ValueError(f"the covariates lack {listed(missing)}")
        return np.column_stack([_encode(frame[spec["name"]], spec) for spec in self.columns])


def _frame(given: Any, n_rows: int) -> pd.DataFrame:
    if given is None:
        return pd.DataFrame()
    given = given.toarray() if sparse.issparse(given) else to_numpy(given)
    frame = pd.DataFrame(given).infer_objects().rename(columns=str)
    if len(frame) != n_rows:
        raise ValueError(f"the covariates have {len(frame)} rows and the table {n_rows}")
    for name, column in frame.items():
        if column.isna().any() or (column.dtype.kind == "f" and np.isinf(column).any()):
            raise ValueError(f"covariate {name!r} has missing or infinite values")
    return frame


def _encode(column: pd.Series, spec: dict[str, Any]) -> np.ndarray:
    if "levels" not in spec:
        return (column.to_numpy(float) - spec["mean"]) / spec["std"]
    text = column.astype(str).to_numpy()
    if new := sorted(set(text) - set(spec["levels"])):
        raise ValueError(f"covariate {spec['name']!r} has levels not seen in fit: {listed(new)}")
    return (text[:, None] == np.array(spec["levels"], dtype=object)) - np.array(spec["mean"])
