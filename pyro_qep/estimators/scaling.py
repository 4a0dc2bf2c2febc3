"""What each column is divided by."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..inference.table import column_moments, column_ranges

STANDARDIZE = ("auto", "global", "column")
_MANY_COLUMNS = 32


@dataclass
class Columns:
    count: np.ndarray
    center: np.ndarray
    spread: np.ndarray
    standardize: str  # "global" or "column"

    @classmethod
    def of(cls, source: Any, standardize: str) -> "Columns":
        low, high = column_ranges(source)
        count, center, spread = column_moments(source, (low, high))
        if standardize == "auto":
            standardize = "global" if in_one_unit(low, high, spread) else "column"
        return cls(count, center, spread, standardize)

    def scales(
        self, spread: np.ndarray | None = None, fallback: np.ndarray | None = None
    ) -> np.ndarray:
        """By the columns' own spreads, or by others. One with no spread gets ``fallback``."""
        spread = self.spread if spread is None else spread
        seen = spread[self.count > 0]
        overall = float(seen.max() * np.sqrt(np.mean((seen / seen.max()) ** 2)))
        if self.standardize == "global":
            return np.full(len(spread), overall)
        return np.where(spread > 0, spread, overall if fallback is None else fallback)


def in_one_unit(low: np.ndarray, high: np.ndarray, spread: np.ndarray) -> bool:
    """Whether a table shows that its columns are one measurement, as pixels and spectra do.

    It has many columns, none of them much wider than the next widest; and either a quarter of them
    reach the table's greatest value, or their spreads change smoothly from one to the next.
    """
    varying = spread > 0
    low, high, logs = low[varying], high[varying], np.log(spread[varying])
    if len(logs) < _MANY_COLUMNS or np.diff(np.sort(logs))[-len(logs) // 4 :].max() > np.log(3):
        return False
    capped = np.mean(high >= high.max() - 0.01 * (high.max() - low.min())) >= 0.25
    return bool(capped or np.quantile(np.abs(np.diff(logs)), 0.9) < 0.4 * logs.std())
