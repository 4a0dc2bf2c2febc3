"""How a user's table and side information become the model's rows, and back."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..data import wild
from ..data.arrays import Named, Result, Source, TableLike, to_table
from ..data.frames import by_name, in_library_of, to_pandas
from ..data.side import Side
from ..data.table import Table, read
from ..kinds import Columns, Ranges
from ..text import listed, warn
from .checking import checked, opened


@dataclass(frozen=True)
class Schema:
    columns: Columns
    side: Side
    center: np.ndarray  # [D]
    scale: np.ndarray  # [D]
    units: np.ndarray  # [D]: the scale or, for a column that keeps its own, its spread
    total_variance: float  # of the table, in those units
    ranges: Ranges
    fences: np.ndarray  # [2, D], beyond which a cell is wild
    names: np.ndarray | None = None
    layer: str | None = None  # of the AnnData that the table came from

    @property
    def labels(self) -> np.ndarray:
        """The columns' names, or their positions."""
        return np.arange(len(self.scale)) if self.names is None else self.names

    @property
    def feature_names(self) -> np.ndarray | None:
        """The names, if all are text, as scikit-learn requires."""
        return self.names if all(isinstance(name, str) for name in self.labels) else None

    @property
    def kinds(self) -> dict[object, str]:
        """The name of each column's kind."""
        kinds = [kind.name for kind in self.columns.kinds] or ["continuous"] * len(self.scale)
        return dict(zip(self.labels.tolist(), kinds, strict=True))

    def read(self, X: TableLike, *, new_level: float | None = None, **side: object) -> Table:
        """New rows, matched by name, checked and encoded. Wild cells stay: see ``tamed``.

        :param new_level: the code for a level that training lacked, which is otherwise refused.
        """
        values, names = opened(X)
        if isinstance(X, Named):
            places = by_name(pd.DataFrame([range(len(X.names))], columns=names), self.names)
            order = places.to_numpy()[0]
            values = values if np.array_equal(order, range(len(X.names))) else values[:, order]
        elif names is not None:
            values = by_name(values, self.names)
        elif self.feature_names is not None:
            warn("X does not have valid feature names, so its columns are taken in order.")
        new = None
        if new_level is not None and self.columns.with_levels:
            values, new = self.columns.without_new_levels(values)
        source, gaps = checked(values, self.columns, self.names, len(self.scale))
        if new is not None and new_level is not None:
            source = np.where(new, new_level, source)
        return self.table(source, None if gaps else False, **side)

    def table(self, source: Source, gaps: bool | None = None, **side: object) -> Table:
        """From a checked array."""
        encoded = self.side.encode(source.shape[0], **side)
        if side.get("censored") is not None:
            marks = self._marks(source, side["censored"])
            if marks.any():
                encoded["censored"] = marks
        return Table(source, self.center, self.scale, encoded, gaps)

    def _marks(self, source: Source, given: object) -> np.ndarray:
        given = to_table(given)
        marks = np.asarray(by_name(given, self.names) if isinstance(given, pd.DataFrame) else given)
        sound = marks.shape == source.shape and marks.dtype != bool
        if not sound or not np.isin(marks, (-1, 0, 1)).all():
            raise ValueError(
                f"censored must have the table's shape, {source.shape}, and hold -1 for a value "
                "below the given one, 1 for one above, and 0 elsewhere"
            )
        bad = np.isnan(read(source, slice(None)))
        bad[:, self.columns.raw] = True
        for row, column in np.argwhere(bad & (marks != 0))[:1]:
            raise ValueError(
                f"row {row} of column {listed([self.labels[column]])} is censored, so it must "
                "hold its limit, and its likelihood must be 'continuous'"
            )
        return marks.astype(np.int8)

    def tamed(self, table: Table) -> Table:
        """With gaps for its wild cells."""
        source, places = wild.tamed(table.source, self.fences)
        wild.name(table.source, places, self.labels, masked=True)
        return replace(table, source=source, gaps=True) if len(places) else table

    def unscaled(self, cells: np.ndarray) -> np.ndarray:
        return cells * self.scale + self.center

    def like(self, X: TableLike, values: np.ndarray) -> Result:
        """Numbers, one for each cell of X, as a data frame if X is one."""
        frame = to_pandas(X)
        if not isinstance(frame, pd.DataFrame):
            return values
        columns = by_name(frame, self.names).columns
        return in_library_of(X, pd.DataFrame(values, frame.index, columns))

    def decode(self, values: np.ndarray, X: TableLike | None = None) -> Result:
        """With levels for codes. A frame if X is one or, with no X, if named columns are levels."""
        frame = to_pandas(X)
        if isinstance(frame, pd.DataFrame):
            frame = by_name(frame, self.names)
            return in_library_of(X, _typed(self.columns.decode(values, frame), frame), typed=True)
        labels = self.labels.tolist()
        if X is None and self.columns.with_levels and labels != list(range(len(labels))):
            return self.columns.decode(
                values, pd.DataFrame(index=range(len(values)), columns=labels)
            )
        return self.columns.decode(values, None)


def _typed(found: pd.DataFrame, given: pd.DataFrame) -> pd.DataFrame:
    """With the given frame's types of number, and its own cells where a float would round them."""
    for j, dtype in enumerate(given.dtypes):
        old = given.iloc[:, j]
        new = found.iloc[:, j]
        if dtype.kind in "iub" and new.dtype.kind == "f":
            changed = old.to_numpy(float, na_value=np.nan) != new
            ends = np.iinfo(f"{dtype.kind}{getattr(dtype, 'itemsize', 8)}".replace("b", "u"))
            whole = new.round().clip(ends.min, 1 if dtype.kind == "b" else ends.max)
            whole = whole.where(changed, 0).astype(dtype).array
            found.isetitem(j, old.mask(changed, whole) if changed.any() else old)
        elif dtype.kind in "fiub":
            found.isetitem(j, new.astype(dtype))
    return found
