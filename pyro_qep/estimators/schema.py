"""How a user's table and side information become the model's rows, and back."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..data import wild
from ..data.arrays import to_table
from ..data.frames import by_name, in_library_of, to_pandas
from ..data.side import Side
from ..data.table import Table, read
from ..kinds import Columns, Limits
from ..text import listed


@dataclass(frozen=True)
class Schema:
    columns: Columns
    side: Side
    center: np.ndarray  # [D]
    scale: np.ndarray  # [D]
    units: np.ndarray  # [D]: the scale or, for a column that keeps its own, its spread
    total_variance: float  # of the table, in those units
    names: np.ndarray | None = None
    layer: str | None = None  # of the AnnData that the table came from
    limits: Limits | None = None

    @property
    def labels(self) -> np.ndarray:
        """The columns' names, or their positions."""
        return np.arange(len(self.scale)) if self.names is None else self.names

    def table(self, source: Any, gaps: bool | None = None, **side: Any) -> Table:
        """From a checked array."""
        encoded = self.side.encode(source.shape[0], **side)
        if (
            side.get("censored") is not None
            and (marks := self._marks(source, side["censored"])).any()
        ):
            encoded["censored"] = marks
        return Table(source, self.center, self.scale, encoded, gaps)

    def _marks(self, source: Any, given: Any) -> np.ndarray:
        given = to_table(given)
        marks = np.asarray(by_name(given, self.names) if isinstance(given, pd.DataFrame) else given)
        if (
            marks.shape != source.shape
            or marks.dtype == bool
            or not np.isin(marks, (-1, 0, 1)).all()
        ):
            raise ValueError(
                f"censored must have the table's shape, {source.shape}, and hold -1 for a value "
                "below the given one, 1 for one above, and 0 elsewhere"
            )
        bad = np.isnan(read(source, slice(None))) | np.isin(
            range(len(self.scale)), self.columns.raw
        )
        for row, column in np.argwhere(bad & (marks != 0))[:1]:
            raise ValueError(
                f"row {row} of column {listed([self.labels[column]])} is censored, so it must "
                "hold its limit, and its likelihood must be 'continuous'"
            )
        return marks.astype(np.int8)

    def tamed(self, table: Table) -> Table:
        """With gaps for the cells that the fit would have taken as wild."""
        if self.limits is None:
            return table
        source, places = wild.tamed(table.source, self.limits.fences)
        return replace(table, source=source, gaps=True) if len(places) else table

    def inside(self, means: np.ndarray) -> np.ndarray:
        return means if self.limits is None else self.limits.inside(means)

    def possible(self, draws: np.ndarray) -> np.ndarray:
        return draws if self.limits is None else self.limits.possible(draws)

    def unscaled(self, cells: np.ndarray) -> np.ndarray:
        return cells * self.scale + self.center

    def decode(self, values: np.ndarray, X: Any = None) -> Any:
        """With levels for codes. A frame if X is one or, with no X, if named columns are levels."""
        frame, named = to_pandas(X), self.labels.tolist() != list(range(len(self.scale)))
        if X is None and self.columns.with_levels and named:
            frame = pd.DataFrame(index=range(len(values)), columns=self.labels.tolist())
        if not isinstance(frame, pd.DataFrame):
            return self.columns.decode(values, None)
        found = self.columns.decode(values, frame := by_name(frame, self.names))
        return in_library_of(X, found if X is None or self.limits is None else _typed(found, frame))

    def filled(self, X: Any, unknown: np.ndarray, table: Table, guesses: np.ndarray) -> Any:
        """X with ``guesses`` in the cells that are ``unknown``."""
        given = read(table.source, slice(None))
        return self.decode(np.where(unknown, self.columns.nearest(guesses), given), X)


def _typed(found: pd.DataFrame, given: pd.DataFrame) -> pd.DataFrame:
    """With the given frame's types of number, and its own cells where a float would round them."""
    for j, dtype in enumerate(given.dtypes):
        old, new = given.iloc[:, j], found.iloc[:, j]
        if dtype.kind in "iub" and new.dtype.kind == "f":
            changed = old.to_numpy(float, na_value=np.nan) != new
            ends = np.iinfo(f"{dtype.kind}{getattr(dtype, 'itemsize', 8)}".replace("b", "u"))
            whole = new.round().clip(ends.min, 1 if dtype.kind == "b" else ends.max)
            whole = whole.where(changed, 0).astype(dtype).array
            found.isetitem(j, old.mask(changed, whole) if changed.any() else old)
        elif dtype.kind in "fiub":
            found.isetitem(j, new.astype(dtype))
    return found
