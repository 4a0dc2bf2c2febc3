"""How a user's table and side information become the model's rows, and back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..data.frames import by_name, in_library_of, to_pandas
from ..data.side import Side
from ..data.table import Table, read
from ..kinds import Columns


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

    @property
    def labels(self) -> np.ndarray:
        """The columns' names, or their positions."""
        return np.arange(len(self.scale)) if self.names is None else self.names

    def table(self, source: Any, gaps: bool | None = None, **side: Any) -> Table:
        """From a checked array."""
        encoded = self.side.encode(source.shape[0], **side)
        return Table(source, self.center, self.scale, encoded, gaps)

    def unscaled(self, cells: np.ndarray) -> np.ndarray:
        return cells * self.scale + self.center

    def decode(self, values: np.ndarray, X: Any = None) -> Any:
        """With levels for codes. A frame if X is one or, with no X, if named columns are levels."""
        frame, named = to_pandas(X), self.labels.tolist() != list(range(len(self.scale)))
        if X is None and self.columns.with_levels and named:
            frame = pd.DataFrame(index=range(len(values)), columns=self.labels.tolist())
        if not isinstance(frame, pd.DataFrame):
            return self.columns.decode(values, None)
        return in_library_of(X, self.columns.decode(values, by_name(frame, self.names)))

    def filled(self, X: Any, table: Table, cells: np.ndarray) -> Any:
        """X with standardised ``cells`` in its gaps."""
        given, guesses = read(table.source, slice(None)), self.columns.nearest(self.unscaled(cells))
        return self.decode(np.where(np.isnan(given), guesses, given), X)
