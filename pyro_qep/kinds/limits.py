"""The values that each column of numbers could hold."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import pandas as pd

from ..data.arrays import Source
from ..data.table import blocks, column_ranges, read
from ..data.wild import rounded
from .columns import Columns, position

Ends: TypeAlias = tuple[float | None, float | None]
Bounds: TypeAlias = str | Mapping[Hashable, Ends] | None


@dataclass(frozen=True)
class Ranges:
    """What the observed values are like. Each is [D], in the data's units."""

    least: np.ndarray  # rounded inwards, unless several cells share it
    most: np.ndarray
    whole: np.ndarray
    two: np.ndarray  # whether every value is the least or the most

    @classmethod
    def learn(cls, source: Source, columns: Columns) -> Self:
        ends = np.stack(column_ranges(source))
        whole = ~np.isnan(ends[0])
        count = np.zeros(len(whole))
        at_ends = np.zeros(ends.shape)
        for part in blocks(*source.shape):
            block = read(source, part)
            gaps = np.isnan(block)
            whole &= (gaps | (block == block.round())).all(0)
            at_ends += (block == ends[:, None]).sum(1)
            count += (~gaps).sum(0)
        two = (count > 2) & (at_ends.sum(0) >= count)
        two[columns.raw] = False
        span = ends[1] - ends[0]
        inwards = [rounded(ends[0], span, np.ceil), rounded(ends[1], span, np.floor)]
        least, most = np.where((at_ends > 1) | two | whole, ends, inwards)
        return cls(np.where((ends[0] < 0) & (least == 0), -span / 100, least), most, whole, two)


@dataclass(frozen=True)
class Limits(Ranges):
    """What fills and draws keep to."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, seen: Ranges, bounds: Bounds, columns: Columns, names: np.ndarray) -> Self:
        if not (bounds is None or isinstance(bounds, Mapping) or str(bounds) == "auto"):
            raise ValueError(
                f"bounds must be 'auto', None or {{column: (low, high)}}, not {bounds!r:.60}"
            )
        wanted = bounds is not None
        whole = seen.whole & wanted
        two = seen.two & wanted
        low = np.where(two, seen.least, np.where((seen.least >= 0) & wanted, 0, -np.inf))
        high = np.where(two, seen.most, np.inf)
        for name, ends in bounds.items() if isinstance(bounds, Mapping) else ():
            j = position(name, pd.Index(names, tupleize_cols=False), "bounds")
            if j in columns.with_levels:
                raise ValueError(f"bounds names the column {name!r}, which holds levels")
            low[j], high[j] = _ends(name, ends)
        two &= (low <= seen.least) & (seen.most <= high)
        whole &= np.ceil(low) <= high
        low = np.where(whole, np.ceil(low), low)
        high = np.where(whole, np.floor(high), high)
        return cls(seen.least, seen.most, whole, two, low, high)

    def inside(self, values: np.ndarray) -> np.ndarray:
        """Means within the limits. One past a limit that no cell reaches takes the nearest cell."""
        values = np.where(values < self.low, np.fmax(self.low, self.least), values)
        values = np.where(values > self.high, np.fmin(self.high, self.most), values)
        return values.clip(self.low, self.high)

    def possible(self, values: np.ndarray) -> np.ndarray:
        """Draws that could be real. They stop at a limit that cells reach, and rebound from others.

        So a column of rainfall keeps its exact zeros, and a positive one gains none.
        """
        under = np.maximum(self.low - values, 0)
        over = np.maximum(values - self.high, 0)
        values = values + 2 * (under * (self.least > self.low) - over * (self.most < self.high))
        values = values.clip(self.low, self.high)
        nearer = np.where(values - self.least > self.most - values, self.most, self.least)
        return np.where(self.two, nearer, np.where(self.whole, values.round(), values))


def _ends(name: Hashable, ends: Ends) -> tuple[float, float]:
    try:
        low, high = ends
        low = float(-np.inf if low is None else low)
        high = float(np.inf if high is None else high)
    except (TypeError, ValueError):
        low = high = np.nan
    if not low < high:
        raise ValueError(
            f"bounds[{name!r}] must be (low, high), with low below high and None for an open end, "
            f"not {ends!r}"
        )
    return low, high
