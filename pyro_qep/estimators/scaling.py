"""What each column is divided by."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..inference.table import column_moments, column_ranges, read
from .kinds import Kinds

STANDARDIZE = ("auto", "global", "column")
_MANY_COLUMNS = 32


@dataclass
class Columns:
    count: np.ndarray
    center: np.ndarray
    spread: np.ndarray
    standardize: str  # "global" or "column"
    images: bool
    groups: list[Any]  # the continuous columns of each view

    @classmethod
    def of(cls, source: Any, standardize: str, kinds: Kinds | None = None) -> "Columns":
        """Views and kinds of columns are a sign of mixed units, and are never judged to be one."""
        (low, high), kinds = column_ranges(source), kinds or Kinds()
        count, center, spread = column_moments(source, (low, high))
        mixed = kinds.discrete or kinds.views
        one_unit, images = (False, False) if mixed else _units(source, low, high, spread)
        if standardize == "auto":
            standardize = "global" if one_unit else "column"
        groups = list(kinds.views.values()) if kinds.views else [list(range(len(count)))]
        groups = [np.setdiff1d(group, kinds.discrete) for group in groups]  # type: ignore[misc]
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
    neighbouring columns go together, with like spreads. In images of strokes on a plain ground the
    spreads are uneven, yet a quarter of the columns reach the table's greatest value.
    """
    varying = spread > 0
    low, high, logs = low[varying], high[varying], np.log(spread[varying])
    if len(logs) < _MANY_COLUMNS or np.diff(np.sort(logs))[-len(logs) // 4 :].max() > np.log(3):
        return False, False
    if np.mean(high >= high.max() - 0.01 * (high.max() - low.min())) >= 0.25:
        return True, bool(logs.std() > 0.5)
    some = (
        read(source, slice(0, None, max(source.shape[0] // 100, 1)))[:, varying] / spread[varying]
    )
    some = np.nan_to_num(some - np.ma.masked_invalid(some).mean(0).filled(0))
    together = np.median((some[:, 1:] * some[:, :-1]).mean(0)) > 0.5
    return bool(together and np.median(np.abs(np.diff(logs))) < 0.3), False
