"""The values that each column of numbers could hold."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..data.table import blocks, column_ranges, read
from .columns import Columns, position


@dataclass(frozen=True)
class Limits:
    """Each is [D], in the data's units."""

    low: np.ndarray
    high: np.ndarray
    least: np.ndarray  # of the observed values
    most: np.ndarray
    whole: np.ndarray
    two: np.ndarray  # whether every value is the least or the most
    fences: np.ndarray  # [2, D], beyond which a cell is wild

    @classmethod
    def learn(
        cls, source: Any, bounds: Any, columns: Columns, names: Any, fences: np.ndarray
    ) -> "Limits":
        (least, most), names = column_ranges(source), pd.Index(names, tupleize_cols=False)
        whole, two, count = least == least, least == least, np.zeros(len(least))
        for part in blocks(*source.shape):
            gaps = np.isnan(block := read(source, part))
            whole &= (gaps | (block == block.round())).all(0)
            two &= (gaps | (block == least) | (block == most)).all(0)
            count += (~gaps).sum(0)
        two &= count > 2
        two[columns.raw] = False
        low, high = np.where(least >= 0, 0, -np.inf), np.full(len(least), np.inf)
        low, high = np.where(two, least, low), np.where(two, most, high)
        for name, ends in bounds.items() if isinstance(bounds, Mapping) else ():
            if (j := position(name, names, "bounds")) in columns.with_levels:
                raise ValueError(f"bounds names the column {name!r}, which holds levels")
            low[j], high[j] = _ends(name, ends)
        two &= (low <= least) & (most <= high)
        whole &= np.ceil(low) <= high
        low, high = np.where(whole, np.ceil(low), low), np.where(whole, np.floor(high), high)
        return cls(low, high, least, most, whole, two, fences)

    def inside(self, values: np.ndarray) -> np.ndarray:
        """Means within the limits. One past a limit that no cell reaches takes the nearest cell."""
        values = np.where(values < self.low, np.fmax(self.low, self.least), values)
        values = np.where(values > self.high, np.fmin(self.high, self.most), values)
        return values.clip(self.low, self.high)

    def possible(self, values: np.ndarray) -> np.ndarray:
        """Draws that could be real. They stop at a limit that cells reach, and rebound from others.

        So a column of rainfall keeps its exact zeros, and a positive one gains none.
        """
        under, over = np.maximum(self.low - values, 0), np.maximum(values - self.high, 0)
        values = values + 2 * (under * (self.least > self.low) - over * (self.most < self.high))
        values = values.clip(self.low, self.high)
        nearer = np.where(values - self.least > self.most - values, self.most, self.least)
        return np.where(self.two, nearer, np.where(self.whole, values.round(), values))


def _ends(name: Any, ends: Any) -> tuple[float, float]:
    try:
        low, high = ends
        low, high = float(-np.inf if low is None else low), float(np.inf if high is None else high)
    except (TypeError, ValueError):
        low = high = np.nan
    if not low < high:
        raise ValueError(
            f"bounds[{name!r}] must be (low, high), with low below high and None for an open end, "
            f"not {ends!r}"
        )
    return low, high
