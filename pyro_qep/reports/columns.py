"""Columns as the page's script reads them."""

import base64
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data.frames import plain
from ..plots.labels import FEW_LEVELS, natural
from .metadata import numbers


@dataclass(frozen=True)
class PageColumn:
    """Numbers, or the codes of ``levels``, with NaN for a gap. Dates are in seconds."""

    name: str
    group: str
    values: np.ndarray
    levels: list[str] | None = None
    dates: bool = False
    spreads: np.ndarray | None = None

    @classmethod
    def of(cls, column: pd.Series, group: str) -> "PageColumn":
        """A few distinct whole numbers are taken as levels."""
        name = str(column.name)
        values = numbers(column)
        dates = column.dtype.kind == "M"
        if values is not None:
            values = np.where(np.isinf(values), np.nan, values)
            if dates or column.nunique() > FEW_LEVELS or (values % 1 > 0).any():
                return cls(name, group, values, dates=dates)
        ordered = values is not None or isinstance(column.dtype, pd.CategoricalDtype)
        codes, found = pd.factorize(column, sort=ordered)
        levels = [str(plain(level)) for level in found]
        order = list(range(len(levels)))
        if not ordered:
            order.sort(key=lambda code: natural(levels[code]))
        recoded = np.r_[np.argsort(order), np.nan][codes]
        return cls(name, group, recoded, [levels[code] for code in order])

    def packed(self, rows: np.ndarray) -> dict[str, object]:
        """For JSON. It holds no level that these rows lack."""
        values = self.values[rows]
        found: dict[str, object] = {"name": self.name, "group": self.group, "dates": self.dates}
        if self.levels is not None:
            codes, held = pd.factorize(values, sort=True)
            found["levels"] = [self.levels[int(code)] for code in held]
            values = np.where(codes < 0, np.nan, codes)
        if self.spreads is not None:
            found["spreads"] = array(self.spreads[rows])
        return found | {"values": array(values)}


def array(values: np.ndarray) -> tuple[str, str]:
    """The smallest of JavaScript's typed arrays that keeps the values apart, in base 64."""
    seen = values[~np.isnan(values)]
    span = np.ptp(seen) if len(seen) else 0
    with np.errstate(all="ignore"):
        if np.array_equal(values.astype("u1"), values):
            kind, dtype = "Uint8Array", "u1"
        elif (np.abs(seen.astype("f4") - seen) <= min(1e-6 * span, 0.25)).all():
            kind, dtype = "Float32Array", "<f4"
        else:
            kind, dtype = "Float64Array", "<f8"
    return kind, base64.b64encode(values.astype(dtype).tobytes()).decode()
