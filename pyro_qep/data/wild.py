"""Cells so far from the rest of their column that they would set its scale."""

import numpy as np
from scipy import sparse

from ..text import FitWarning, listed, warn
from .arrays import Source
from .table import blocks, column_ranges, read

_REACH = 20  # times as far from the median as any other cell
_MOST_VALUES = 5  # or one for each hundred rows. A code such as -999 is one value, however often.
_MOST_SHARE = 0.2  # of a column's cells, which the top level of a design can reach
_ROWS_A_VALUE = 20
_NAMED_CELLS = 5
_SCREENED_CELLS = 2**20


def fences(source: Source) -> np.ndarray:
    """[2, D]: the ends beyond which a cell is wild. They are infinite for a constant column.

    Some rows give them for most columns. Only one that may hold a wild cell is read whole.
    """
    n_rows, size = source.shape
    low, high = column_ranges(source)
    step = max(n_rows // max(_SCREENED_CELLS // size, 100), 1)
    some = np.ma.masked_invalid(read(source, slice(0, None, step)).astype(float))
    middle = np.ma.median(some, 0).filled(np.nan)
    far = np.abs(some - middle)
    reach = _REACH * np.fmax(high - middle, middle - low) / (far > 0).mean(0).clip(1e-9).filled(1)
    found = np.stack([middle - reach, middle + reach])
    usual = np.ma.median(far, 0).filled(0)
    suspects = np.flatnonzero((low < high) & ~(high - low < _REACH * usual))
    for part in blocks(len(suspects), n_rows):
        columns = read(source[:, suspects[part]], slice(None)).T.astype(float)
        for j, column in zip(suspects[part], columns, strict=True):
            found[:, j] = _fence(column[~np.isnan(column)])
    found[:, ~(low < high)] = [[-np.inf], [np.inf]]
    return rounded(found, found[1] - found[0], np.rint)


def _fence(values: np.ndarray) -> tuple[float, float]:
    """The reach is longer where most cells are alike, as in a rare count or an image's edge."""
    middle = np.median(values)
    far, counts = np.unique(np.abs(values - middle), return_counts=True)
    far, counts = far[::-1], counts[::-1]
    most = min(max(_MOST_VALUES, len(values) // 100), len(values) // _ROWS_A_VALUE)
    most = min(most, int((counts.cumsum() < _MOST_SHARE * len(values)).sum()))
    reach = far[: most + 1] * _REACH / np.mean(values != middle)
    reach = reach[1:][(far[:most] > reach[1:]) & (reach[1:] > 0)].min(initial=reach[0])
    return middle - reach, middle + reach


def rounded(values: np.ndarray, span: np.ndarray, way: np.ufunc) -> np.ndarray:
    """To a power of ten below a hundredth of ``span``, so that a saved model holds no cell."""
    with np.errstate(all="ignore"):
        unit = 10 ** np.floor(np.log10(span) - 2)
        found = way(values / unit) * unit
    return np.where(np.isfinite(found), found, values)


def tamed(source: Source, ends: np.ndarray) -> tuple[Source, np.ndarray]:
    """The table with gaps for its wild cells, copied if it has any, and their places, [k, 2]."""
    low, high = column_ranges(source)
    columns = np.flatnonzero((low < ends[0]) | (high > ends[1]))
    if not len(columns):
        return source, np.zeros((0, 2), int)
    block = read(source[:, columns], slice(None))
    rows, which = np.nonzero((block < ends[0, columns]) | (block > ends[1, columns]))
    source = source.astype(float) if sparse.issparse(source) else np.array(source, float)
    source[rows, columns[which]] = np.nan
    return source, np.c_[rows, columns[which]]


def name(source: Source, places: np.ndarray, names: np.ndarray, masked: bool) -> None:
    if not len(places):
        return
    named = places[:_NAMED_CELLS]
    cells = [f"row {i} of column {listed([names[j]])} holds {source[i, j]:g}" for i, j in named]
    others = len(places) - len(named)
    more = f", and {others:,} more cells are as odd" if others else ""
    done = " Such a cell is taken as missing." if masked else ""
    warn(f"Far from all other values: {'; '.join(cells)}{more}.{done}", FitWarning)
