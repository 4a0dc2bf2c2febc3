"""Columns of levels, which are encoded as 0, 1, ..."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from .. import parts
from ..data.frames import declared_levels, plain, plain_labels
from ..parts.likelihoods.levels import Levels
from ..text import listed
from .base import Kind

_FEW_VALUES = 7


class Category(Kind):
    name = "categorical"
    raw = True
    most = 200  # levels
    levels: tuple[Any, ...]

    @classmethod
    def recognises(cls, column: pd.Series) -> bool:
        if isinstance(column.dtype, pd.CategoricalDtype):
            return not column.dtype.ordered
        if not column.count():
            return column.dtype.kind == "O"
        return any(isinstance(plain(value), str) for value in column.dropna().unique())

    @classmethod
    def learn(cls, column: Callable[[], pd.Series], order: Any = None) -> Self:
        values = column()
        seen = {plain(value) for value in values.dropna().unique()}
        if len(seen) > cls.most:
            raise ValueError(
                f"column {values.name!r} has {len(seen):,} levels, and "
                f"likelihood={cls.name!r} takes 1 to {cls.most}"
            )
        if order := declared_levels(values) if order is None else list(map(plain, order)):
            return cls(tuple(level for level in order if len(order) <= cls.most or level in seen))
        if not seen:
            return cls((None,))  # Its gaps stay gaps.
        text = any(isinstance(level, str) for level in seen)
        if text and cls.name == "ordinal":
            raise ValueError(
                f"the levels of the ordinal column {values.name!r} have no order: in likelihood, "
                "give it the list of its levels from low to high"
            )
        return cls(tuple(sorted(seen, key=str if text else None)))

    def _codes(self, column: pd.Series) -> np.ndarray:
        """With -1 for a value that is no level."""
        which, values = pd.factorize(column)
        codes = {level: code for code, level in enumerate(self.levels)}
        known = [codes.get(plain(value), codes.get(str(value), -1)) for value in values]
        return np.array([*known, np.nan])[which]

    def encode(self, column: pd.Series) -> np.ndarray:
        found = self._codes(column)
        if (found < 0).any():
            row = int((found < 0).argmax())
            raise ValueError(
                f"row {row} of column {column.name!r} has the level {plain(column.iloc[row])!r}, "
                f"not one of those in training: {listed(self.levels)}"
            )
        return found

    def lacks(self, column: pd.Series) -> np.ndarray:
        return self._codes(column) < 0

    def spread(self, chances: np.ndarray) -> np.ndarray:
        return self.likelihood([self], None).spread(torch.tensor(chances)).sqrt().numpy()

    def decode(self, values: np.ndarray, dtype: Any) -> Any:
        column = pd.Series(self.levels).to_numpy()[values.astype(int)]
        if isinstance(dtype, pd.CategoricalDtype):
            codes = pd.Index(plain_labels(dtype.categories)).get_indexer(column)
            return pd.Categorical.from_codes(codes, dtype=dtype) if codes.min() >= 0 else column
        return pd.array(column, dtype) if pd.api.types.is_string_dtype(dtype) else column

    def likelihood(self, group: Sequence[Any], noise: Any) -> Levels:
        return parts.Categorical([len(kind.levels) for kind in group])


class Grade(Category):
    name = "ordinal"

    @property
    def group(self) -> Hashable:
        return Grade.name

    @classmethod
    def recognises(cls, column: pd.Series) -> bool:
        if isinstance(column.dtype, pd.CategoricalDtype):
            return column.dtype.ordered
        return 2 < column.nunique() <= min(_FEW_VALUES, column.count() // 4)

    def likelihood(self, group: Sequence[Any], noise: Any) -> Levels:
        return parts.Ordinal([len(kind.levels) for kind in group])


class Binary(Grade):
    name = "binary"
    most = 2

    @classmethod
    def recognises(cls, column: pd.Series) -> bool:
        return (len(declared_levels(column)) or column.nunique()) == 2
