"""Cells so far from the rest of their column that they would set its scale."""

from typing import Any

import numpy as np
from scipy import sparse

from .table import blocks, column_moments, column_ranges, read

_MOST_CELLS, _ROWS_A_CELL = 5, 20
_REACH = 20  # times as far from the median as any other cell


def fences(source: Any) -> np.ndarray:
    """[2, D]: the ends beyond which a cell is wild. They are infinite where none is."""
    low, high = column_ranges(source)
    count, mean, std = column_moments(source, (low, high))
    least = (_MOST_CELLS / np.maximum(count, 1) + _REACH**-2) ** -0.5 / 2
    suspects = np.flatnonzero(np.maximum(high - mean, mean - low) > np.maximum(least, 3) * std)
    found = np.tile([[-np.inf], [np.inf]], source.shape[1])
    for part in blocks(len(suspects), source.shape[0]):
        columns = read(source[:, suspects[part]], slice(None)).T.astype(float)
        for j, column in zip(suspects[part], columns, strict=True):
            found[:, j] = _fence(column[~np.isnan(column)])
    return found


def _fence(values: np.ndarray) -> tuple[float, float]:
    """The reach is longer where most cells are alike, as in a rare count or an image's edge."""
    middle, most = np.median(values), min(_MOST_CELLS, len(values) // _ROWS_A_CELL)
    far = np.sort(np.abs(values - middle))[::-1]
    reach = far[1 : most + 1] * _REACH / np.mean(far > 0)
    reach = reach[(far[:most] > reach) & (reach > 0)].min(initial=np.inf)
    return middle - reach, middle + reach


def tamed(source: Any, ends: np.ndarray) -> tuple[Any, np.ndarray]:
    """The table with gaps for its wild cells, copied if it has any, and their places, [k, 2]."""
    columns = np.flatnonzero(np.isfinite(ends[0]))
    block = read(source[:, columns], slice(None))
    rows, which = np.nonzero((block < ends[0, columns]) | (block > ends[1, columns]))
    if len(rows):
        source = source.astype(float) if sparse.issparse(source) else np.array(source, float)
        source[rows, columns[which]] = np.nan
    return source, np.c_[rows, columns[which]]
