"""A user's other columns: as numbers, dates or levels, and the one that names the rows."""

import numpy as np
import pandas as pd

from ..data.arrays import TableLike, to_numpy
from ..data.frames import aligned, plain
from ..data.side import Side


def framed(metadata: TableLike | None, X: TableLike, n_rows: int) -> pd.DataFrame:
    """In the order of X's rows, and with a text of its own for each column's name."""
    if metadata is None:
        return pd.DataFrame(index=range(n_rows))
    given = to_numpy(metadata)
    frame = pd.DataFrame(given).infer_objects()
    if isinstance(given, pd.Series | pd.DataFrame):
        frame = aligned(frame, X, "metadata")
    if len(frame) != n_rows:
        raise ValueError(f"metadata has {len(frame)} rows and the table {n_rows}")
    names = pd.Index(["label"] if list(frame) == [0] else [str(plain(name)) for name in frame])
    if names.has_duplicates:
        raise ValueError(f"metadata has more than one column {names[names.duplicated()][0]!r}")
    return frame.set_axis(names, axis=1).reset_index(drop=True)


def side_within(metadata: pd.DataFrame, side: Side) -> dict[str, object]:
    """The side information that the model needs, where columns have the names that it had."""
    return {
        argument: metadata[names] if argument == "covariates" else metadata[names[0]]
        for argument, names in side.names.items()
        if set(names) <= set(metadata)
    }


def row_names(X: TableLike, metadata: pd.DataFrame) -> pd.Series | None:
    """X's index or else, of the text that tells most rows apart, the first that does so best."""
    if isinstance(X, pd.DataFrame) and not X.index.equals(pd.RangeIndex(len(X))):
        return pd.Series([str(name) for name in X.index])
    texts = metadata.select_dtypes(["object", "string", "category"]).astype("string")
    counts = texts.nunique()
    if not (counts > len(metadata) / 2).any():
        return None
    return texts[counts.idxmax()].fillna("").astype(object)


def numbers(column: pd.Series) -> np.ndarray | None:
    """With NaN for a gap, and dates in seconds; or None for levels."""
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    return column.to_numpy(float, na_value=np.nan) if column.dtype.kind in "fiu" else None
