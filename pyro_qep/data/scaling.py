"""What each column is divided by."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .table import column_moments, column_ranges, read

STANDARDIZE = ("auto", "global", "column")
_MANY_COLUMNS = 32
_ROWS = 300  # that are looked at, and as many columns
_TWINS = 0.8  # the correlation of a column with its closest


@dataclass
class Spreads:
    count: np.ndarray
    center: np.ndarray
    spread: np.ndarray
    standardize: str  # "global" or "column"
    images: bool
    groups: list[Any]  # the continuous columns of each view

    @classmethod
    def of(cls, source: Any, standardize: str, raw: Any = (), views: Any = None) -> "Spreads":
        """Views and ``raw`` columns are a sign of mixed units, and are never judged to be one."""
        low, high = column_ranges(source)
        count, center, spread = column_moments(source, (low, high))
        mixed = raw or views
        one_unit, images = (False, False) if mixed else _units(source, low, high, spread)
        if standardize == "auto":
            standardize = "global" if one_unit else "column"
        groups = list(views.values()) if views else [list(range(len(count)))]
        groups = [np.setdiff1d(group, raw) for group in groups]  # type: ignore[misc]
        return cls(count, center, spread, standardize, images and standardize == "global", groups)

    def noise(self, asked: str) -> str:
        """Images keep one variance: richer noise takes the strokes away from the latent space."""
        return "shared" if asked == "auto" and self.images else asked

    def scales(
        self, spread: np.ndarray | None = None, fallback: np.ndarray | None = None
    ) -> np.ndarray:
        """By the columns' own spreads, or by others. One with no spread gets ``fallback``."""
        spread = self.spread if spread is None else spread
        shared = np.ones(len(spread))
        found = np.where(spread > 0, spread, shared)
        for group in self.groups:
            if (seen := spread[group][self.count[group] > 0]).any():
                shared[group] = seen.max() * np.sqrt(np.mean((seen / seen.max()) ** 2))
            own = np.where(spread > 0, spread, shared if fallback is None else fallback)
            found[group] = (shared if self.standardize == "global" else own)[group]
        return found


def _units(source: Any, low: np.ndarray, high: np.ndarray, spread: np.ndarray) -> tuple[bool, bool]:
    """Whether a table shows that its columns are one measurement, and whether it holds strokes.

    It has many columns, and no few of them stand far above the rest. In spectra and photographs
    each column has a near twin, with a like spread. In images of strokes on a plain ground the
    spreads are uneven, yet a quarter of the columns reach the table's greatest value.
    """
    varying = spread > 0
    low, high, logs = low[varying], high[varying], np.log(spread[varying])
    if len(logs) < _MANY_COLUMNS or np.diff(np.sort(logs))[-len(logs) // 4 :].max() > np.log(3):
        return False, False
    if np.mean(high >= high.max() - 0.01 * (high.max() - low.min())) >= 0.25:
        return True, bool(logs.std() > 0.5)
    some = read(source, slice(0, None, max(source.shape[0] // _ROWS, 1)))[:, varying].astype(float)
    some = np.nan_to_num(some - np.ma.masked_invalid(some).mean(0).filled(0)) / spread[varying]
    some /= np.linalg.norm(some, axis=0) + 1e-300
    asked = np.argsort(logs)[:: max(len(logs) // _ROWS, 1)]
    alike = some[:, asked].T @ some
    alike[np.arange(len(asked)), asked] = -1
    apart = np.abs(logs[asked] - logs[alike.argmax(1)])
    return bool(np.median(alike.max(1)) > _TWINS and np.median(apart) < 0.15), False
