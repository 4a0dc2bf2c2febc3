"""Columns that say nothing of a row: those that count the rows, and those that never change."""

from dataclasses import replace

import numpy as np

from ...data.scaling import Spreads
from ...fit import Schema, Settings

_ROUNDING = 2.0**-22  # of a value: two steps of a float32
_RESIDUE = 1e-12  # of the finest column's scale: what a sum that should be 0 leaves
_FEW = 10  # different values. A column with fewer may be a group's label, and is no counter.
_TAILS = 0.25  # of its range. A sample's outer tenth spans more, and a steady rise's a tenth.


def tolerance(constant: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """How far from its constant a cell can be by rounding alone."""
    return _ROUNDING * np.abs(constant) + _RESIDUE * scale.min()


def _monotone(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return len(np.unique(values)) >= _FEW and bool((steps >= 0).all() or (steps <= 0).all())


def _counts_rows(values: np.ndarray) -> bool:
    """Whether a column numbers the rows, in any order, or rises steadily with them.

    A measurement by which the table was sorted rises too, but it thins out at its ends.
    """
    found, copies = np.unique(values, return_counts=True)
    if len(found) < _FEW:
        return False
    steps = np.diff(found)
    if np.ptp(copies) == 0 and copies[0] <= 2 and np.ptp(steps) <= 1e-6 * steps[0]:
        return True
    inner = np.ptp(np.quantile(found, [0.05, 0.95]))
    return _monotone(values) and bool(inner > (1 - _TAILS) * np.ptp(found))


def _observed(cells: np.ndarray) -> list[np.ndarray]:
    return [column[~np.isnan(column)] for column in cells.T]


def counters(cells: np.ndarray, schema: Schema) -> np.ndarray:
    """A mask of the columns that only count the rows, unless nothing else varies."""
    columns = _observed(cells)
    found = np.array([_counts_rows(column) for column in columns])
    found[schema.columns.with_levels] = False
    varies = np.array([len(column) > 0 and np.ptp(column) > 0 for column in columns])
    return found & (varies & ~found).any()


def sorted_by_one(cells: np.ndarray) -> bool:
    """Whether a column is in order."""
    return any(map(_monotone, _observed(cells)))


def steadied(cells: np.ndarray) -> np.ndarray:
    """With one value in each column whose few values differ by rounding alone."""
    cells = cells.copy()
    for j, column in enumerate(_observed(cells)):
        found = np.unique(column)
        if 1 < len(found) < _FEW and np.ptp(found) <= _ROUNDING * abs(found[0]):
            cells[~np.isnan(cells[:, j]), j] = found[0]
    return cells


def rescaled(cells: np.ndarray, schema: Schema, settings: Settings) -> Schema:
    """With the centres and scales of these cells."""
    spreads = Spreads.of(cells, settings["standardize"], schema.columns.raw)
    units = spreads.scales()
    raw = np.isin(np.arange(len(units)), schema.columns.raw)
    center = np.where(raw, 0, spreads.center)
    return replace(schema, center=center, scale=np.where(raw, 1, units), units=units)
