"""The kind of each column of a table, and the view that it belongs to."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..data.table import blocks, read
from ..parts import Likelihood
from ..text import listed
from .base import Kind
from .counts import Count, is_count_matrix
from .levels import Binary, Category, Grade
from .own import Own

#: ``likelihood="auto"`` takes the first that recognises a column.
KINDS = {kind.name: kind for kind in (Binary, Category, Count, Grade, Kind)}
#: The option ``likelihood``. A sequence is an ordinal column's levels.
Likelihoods = str | Likelihood | Mapping[Hashable, str | Likelihood | Sequence[object]]
MOST_VIEWS = 100
_MATRIX = 25  # columns of whole numbers, from which they may all be counts, even those of 0 and 1


def position(column: Any, names: pd.Index, option: str) -> int:
    """By name or, failing that, by position."""
    if column in names:
        return int(names.get_indexer_for([column])[0])
    if isinstance(column, Integral) and -len(names) <= int(column) < len(names):
        return int(column) % len(names)
    raise ValueError(f"{option} names the column {column!r}, which the table lacks")


def kind_of(given: Any) -> Kind:
    """From a name, a name with a number of levels, or a likelihood."""
    if isinstance(given, Kind | Likelihood):
        return given if isinstance(given, Kind) else Own(None, given, bool(given.raw))
    name, *levels = [given] if isinstance(given, str) else given
    if name not in KINDS or bool(levels) != issubclass(KINDS[name], Category):
        raise ValueError(
            "a column's likelihood must be one of 'continuous', 'counts', ('ordinal', n_levels), "
            f"('categorical', n_levels) or a Likelihood, not {given!r}"
        )
    return KINDS[name](*(tuple(range(int(count))) for count in levels))


@dataclass(frozen=True)
class Columns:
    kinds: tuple[Kind, ...] = ()  # Before a table is checked, none stands for all continuous.
    views: dict[str, list[int]] | None = None

    @classmethod
    def learn(
        cls, X: Any, likelihood: Any, views: Any, labels: np.ndarray | None = None
    ) -> "Columns":
        """``labels`` are for a table that has none of its own."""
        if views is None and isinstance(likelihood, str) and likelihood == Kind.name:
            return cls()
        if not isinstance(X, pd.DataFrame) and not sparse.issparse(X):
            X = pd.DataFrame(X, copy=False).infer_objects()
        names = X.columns if isinstance(X, pd.DataFrame) else pd.RangeIndex(X.shape[1])
        names = names if labels is None else pd.Index(labels)
        names = names.to_flat_index()  # In a MultiIndex, a first level alone would pass for a name.
        views = None if views is None else _views(views, names)
        return cls(_learned(X, _asked(X, names, likelihood)), views)

    @classmethod
    def restored(
        cls, names: pd.Index, likelihood: Any, kinds: Any = (), levels: Any = (), views: Any = None
    ) -> "Columns":
        """From saved names of kinds, and their levels. The option holds any that is a module."""
        asked = (
            [None] * len(names) if isinstance(likelihood, str) else _asked(None, names, likelihood)
        )
        own = _owned(asked)
        if not kinds and not own:
            return cls((), views)
        found = (
            own[given]
            if isinstance(given, Likelihood)
            else KINDS[kinds[j]](levels[j] and tuple(levels[j]))
            for j, given in enumerate(asked)
        )
        return cls(tuple(found), views)

    @cached_property
    def groups(self) -> dict[Kind, list[int]]:
        """The columns of each different kind."""
        found: dict[Kind, list[int]] = {}
        for j, kind in enumerate(self.kinds):
            found.setdefault(kind, []).append(j)
        return found

    @property
    def raw(self) -> list[int]:
        return [j for j, kind in enumerate(self.kinds) if kind.raw]

    @property
    def with_levels(self) -> list[int]:
        return [j for j, kind in enumerate(self.kinds) if kind.levels]

    def encode(self, X: Any) -> Any:
        """X with codes in place of levels."""
        if not self.with_levels:
            return X
        frame = pd.DataFrame(X.toarray() if sparse.issparse(X) else X).copy()
        for j in self.with_levels if frame.shape[1] == len(self.kinds) else ():
            frame.isetitem(j, self.kinds[j].encode(frame.iloc[:, j]))
        return frame if isinstance(X, pd.DataFrame) else frame.to_numpy()

    def without_new_levels(self, X: Any) -> tuple[Any, np.ndarray]:
        """X with gaps in place of the levels that training did not have, and where those were."""
        frame = pd.DataFrame(X.toarray() if sparse.issparse(X) else X)
        new = np.zeros(frame.shape, bool)
        for j in self.with_levels if frame.shape[1] == len(self.kinds) else ():
            new[:, j] = self.kinds[j].lacks(frame.iloc[:, j])
        frame = frame.mask(new)
        return frame if isinstance(X, pd.DataFrame) else frame.to_numpy(), new

    def check(self, source: Any, names: Any) -> None:
        for kind, columns in self.groups.items():
            for part in blocks(*source.shape) if kind.rule else ():
                block = read(source, part)[:, columns]
                if (bad := kind.refuses(block)) is not None and bad.any():
                    row, column = np.argwhere(bad)[0]
                    raise ValueError(
                        f"row {part.start + row} of column {listed([names[columns[column]]])} "
                        f"holds {block[row, column]:,.15g}, and {kind.rule}"
                    )

    def nearest(self, values: np.ndarray) -> np.ndarray:
        """The closest encoded table that could be real. It is written into ``values``."""
        for kind, columns in self.groups.items():
            values[:, columns] = kind.nearest(values[:, columns])
        return values

    def decode(self, values: np.ndarray, X: pd.DataFrame | None) -> Any:
        """Levels in place of codes. Given X, it is a frame with X's labels and categories."""
        if not self.with_levels and X is None:
            return values
        frame = pd.DataFrame(values) if X is None else pd.DataFrame(values, X.index, X.columns)
        for j in self.with_levels:
            dtype = None if X is None else X.dtypes.iloc[j]
            frame.isetitem(j, self.kinds[j].decode(values[:, j], dtype))
        levels = (level for kind in self.kinds for level in kind.levels or ())
        exact = all(isinstance(level, int | float) and float(level) == level for level in levels)
        return frame.to_numpy(float if exact else object) if X is None else frame


def _asked(X: Any, names: pd.Index, likelihood: Any) -> list[Any]:
    """For each column, a kind's name, a list of levels or a likelihood."""
    if isinstance(likelihood, Mapping):
        given = {position(name, names, "likelihood"): kind for name, kind in likelihood.items()}
        return [given.get(j, Kind.name) for j in range(len(names))]
    if not isinstance(likelihood, str) or likelihood != "auto":
        return [likelihood] * len(names)
    if sparse.issparse(X):
        return [Count.name if is_count_matrix(X.tocsr()) else Kind.name] * len(names)
    whole = np.array([kind.kind in "fiu" for kind in X.dtypes])
    values = X.loc[:, whole].to_numpy(float, na_value=np.nan)
    whole[whole] = own = ~(np.nan_to_num(values) % 1).any(0) & ~(values < 0).any(0)
    whole[whole] = thin = np.array([_thins_out(column) for column in values[:, own].T], bool)
    whole &= thin.sum() >= _MATRIX and is_count_matrix(values[:, own][:, thin])
    return [
        Count.name if counted else next(n for n, k in KINDS.items() if k.recognises(X.iloc[:, j]))
        for j, counted in enumerate(whole)
    ]


def _thins_out(column: np.ndarray) -> bool:
    """A count's greatest value is rare. That of a yes or no, or of a grade, seldom is."""
    seen = column[~np.isnan(column)]
    return bool(not seen.any() or (seen == seen.max()).sum() <= max(0.03 * len(seen), 2))


def _owned(asked: list[Any]) -> dict[Likelihood, Own]:
    modules = Counter(given for given in asked if isinstance(given, Likelihood))
    return {module: Own.of(module, count) for module, count in modules.items()}


def _learned(X: Any, asked: list[Any]) -> tuple[Kind, ...]:
    own = _owned(asked)

    def learned(j: int, given: Any) -> Kind:
        def column() -> pd.Series:
            if sparse.issparse(X):
                raise ValueError("a sparse table's likelihood must be 'continuous' or 'counts'")
            return X.iloc[:, j]

        if isinstance(given, Likelihood):
            return own[given]
        if isinstance(given, list | tuple):
            return Grade.learn(column, given)
        if not isinstance(given, str) or given not in KINDS:
            raise ValueError(
                f"likelihood must be 'auto', one of {listed(KINDS)}, a Likelihood, or a "
                f"dictionary of those by column, not {given!r}"
            )
        return KINDS[given].learn(column)

    return tuple(learned(j, given) for j, given in enumerate(asked))


def _views(views: Any, names: pd.Index) -> dict[str, list[int]]:
    if not isinstance(views, Mapping) or not 0 < len(views) <= MOST_VIEWS:
        raise ValueError(f"views must be a dictionary of 1 to {MOST_VIEWS} names and their columns")
    found = {}
    for name, columns in views.items():
        columns = names[columns] if isinstance(columns, slice) else columns
        columns = [columns] if isinstance(columns, str | Integral) else columns
        found[str(name)] = [position(column, names, f"views[{name!r}]") for column in columns]
        if not found[str(name)]:
            raise ValueError(f"views[{name!r}] has no columns")
    uses = np.bincount(np.concatenate(list(found.values())), minlength=len(names))
    if (uses != 1).any():
        odd, fault = (uses == 0, "none") if not uses.all() else (uses > 1, "several")
        raise ValueError(
            f"each column must be in one of the views, and these are in {fault}: "
            f"{listed(names[odd])}"
        )
    return found
