"""From what a user passes to a matrix of numbers, with NaN for a gap."""

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

from ..data.arrays import Named, Source, TableLike, to_table
from ..data.frames import plain_labels
from ..data.table import blocks, read
from ..kinds import Columns
from ..text import listed

LARGEST_VALUE = 1e300
_KEPT_DTYPES = ["float64", "float32", "float16", "uint8", "int16", "uint16", "int32", "int64"]


def opened(X: TableLike) -> tuple[pd.DataFrame | Source, np.ndarray | None]:
    """The table as NumPy, SciPy or pandas has it, and its columns' labels if it has any."""
    if isinstance(X, Named):
        return X.values, plain_labels(X.names)
    X = to_table(X)
    return X, plain_labels(X.columns) if isinstance(X, pd.DataFrame) else None


def checked(
    X: pd.DataFrame | Source, columns: Columns, labels: np.ndarray | None, size: int | None = None
) -> tuple[Source, bool]:
    """X as an array or CSR matrix, uncopied where it is one, and whether it has gaps.

    :param size: the number of columns that it must have.
    """
    X = columns.encode(X)
    X = _numeric(X) if isinstance(X, pd.DataFrame) else X
    source = check_array(X, "csr", dtype=_KEPT_DTYPES, ensure_all_finite=False, input_name="X")
    if size not in (None, source.shape[1]):  # These are the words that scikit-learn checks for.
        raise ValueError(
            f"X has {source.shape[1]} features, but pyro_qep is expecting {size} features as input."
        )
    labels = np.arange(source.shape[1]) if labels is None else labels
    gaps = False
    for part in blocks(*source.shape) if source.dtype.kind == "f" else ():
        block = read(source, part)
        gaps |= bool(np.isnan(block).any())
        huge = np.abs(block) > min(LARGEST_VALUE, float(np.finfo(block.dtype).max))
        if huge.any():
            row, column = np.argwhere(huge)[0]
            raise ValueError(
                f"the table holds infinity, or a value past {LARGEST_VALUE:g}, in row "
                f"{part.start + row} of column {listed([labels[column]])}. "
                "Use NaN for a missing value."
            )
    columns.check(source, labels)
    return source, gaps


def _numeric(frame: pd.DataFrame) -> pd.DataFrame:
    if all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in frame.dtypes):
        return frame
    columns = []
    for name, column in frame.items():
        try:
            if column.dtype.kind in "mMc":
                raise TypeError(f"it holds {column.dtype}")
            columns.append(column.to_numpy(float, na_value=np.nan))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"column {name!r} is not numeric: {error}. For levels, see the option likelihood."
            ) from None
    return pd.DataFrame(np.column_stack(columns))
