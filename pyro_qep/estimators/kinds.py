"""What kind each column is, which view it belongs to, and the codes of its levels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..inference.table import blocks, read
from ..text import listed

KINDS = ("continuous", "counts", "binary", "ordinal", "categorical")
MOST_LEVELS, MOST_VIEWS, LARGEST_COUNT = 200, 100, 2**24
_FEW_VALUES = 7


def position(column: Any, names: pd.Index, option: str) -> int:
    """By name or, failing that, by position."""
    if column in names:
        return int(names.get_indexer_for([column])[0])
    if isinstance(column, Integral) and -len(names) <= int(column) < len(names):
        return int(column) % len(names)
    raise ValueError(f"{option} names the column {column!r}, which the table lacks")


def _plain(value: Any) -> Any:
    """A level as JSON holds it."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Real):
        return int(float(value)) if float(value).is_integer() else float(value)
    return str(value)


def looks_like_counts(source: Any) -> bool:
    """Many columns of whole numbers, with many zeros and no common ceiling as images have."""
    values = read(source, slice(0, None, max(source.shape[0] * source.shape[1] // 10**6, 1)))
    values = np.nan_to_num(values.astype(float))
    whole = values.min() >= 0 and (values == values.round()).all()
    capped = (values.max(0) == values.max()).mean() > 0.2
    return bool(values.shape[1] >= 10 and whole and (values == 0).mean() > 0.1 and not capped)


def _guess(column: pd.Series) -> str:
    values, count = column.dropna(), column.nunique()
    if count == 2 or column.dtype.kind == "b":
        return "binary"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "ordinal" if column.dtype.ordered else "categorical"
    if not all(isinstance(value, Real) for value in values.unique()):
        return "categorical"
    numbers = values.to_numpy(float)
    whole = count > 2 and numbers.min() == 0 and (numbers == numbers.round()).all()
    tail = count > 4 and np.mean(numbers == numbers.max()) < 0.03  # New rows may go further.
    if 2 < count <= min(_FEW_VALUES, len(values) // 4) and not (whole and tail):
        return "ordinal"
    skewed = whole and np.mean(numbers == 0) > 0.01 and numbers.max() > 2.4 * numbers.mean()
    return "counts" if skewed else "continuous"


def _levels(column: pd.Series, kind: Any) -> list[Any]:
    seen = {_plain(value) for value in column.dropna().unique()}
    text, most = any(isinstance(v, str) for v in seen), 2 if kind == "binary" else MOST_LEVELS
    if not 0 < len(seen) <= most:
        raise ValueError(
            f"column {column.name!r} has {len(seen):,} levels, and "
            f"likelihood={kind!r} takes 1 to {most}"
        )
    if not isinstance(kind, str) or isinstance(column.dtype, pd.CategoricalDtype):
        order = column.dtype.categories if isinstance(kind, str) else kind
        return [level for level in map(_plain, order) if level in seen]
    if text and kind == "ordinal":
        raise ValueError(
            f"the levels of the ordinal column {column.name!r} have no order: in likelihood, give "
            "it the list of its levels from low to high"
        )
    return sorted(seen, key=str if text else None)


@dataclass
class Kinds:
    """Empty ``kinds`` means that the option ``likelihood`` is one for all columns."""

    kinds: list[str] = field(default_factory=list)
    levels: list[list[Any] | None] = field(default_factory=list)
    views: dict[str, list[int]] | None = None

    @classmethod
    def learn(cls, X: Any, likelihood: Any, views: Any) -> "Kinds":
        if views is None and (
            not isinstance(likelihood, str | Mapping) or likelihood == "continuous"
        ):
            return cls()
        if not isinstance(X, pd.DataFrame) and not sparse.issparse(X):
            X = pd.DataFrame(X, copy=False).infer_objects()
        names = X.columns if isinstance(X, pd.DataFrame) else pd.RangeIndex(X.shape[1])
        found = cls(views=None if views is None else _views(views, names))
        if isinstance(likelihood, str | Mapping):
            chosen = _chosen(X, names, likelihood)
            if sparse.issparse(X) and any(kind not in KINDS[:2] for kind in chosen):
                raise ValueError("a sparse table's likelihood must be 'continuous' or 'counts'")
            found.kinds = [kind if isinstance(kind, str) else "ordinal" for kind in chosen]
            found.levels = [
                None if kind in KINDS[:2] else _levels(X.iloc[:, j], kind)
                for j, kind in enumerate(chosen)
            ]
        return found

    def where(self, *kinds: str) -> list[int]:
        return [j for j, kind in enumerate(self.kinds) if kind in kinds]

    @property
    def discrete(self) -> list[int]:
        return self.where(*KINDS[1:])

    def likelihood(self) -> list[Any]:
        """As ``QEPLVMModel`` takes it."""
        pairs = zip(self.kinds, self.levels, strict=True)
        return [(k.replace("binary", "ordinal"), len(own)) if own else k for k, own in pairs]

    def encode(self, X: Any) -> Any:
        """X with codes in place of levels."""
        if not any(self.levels):
            return X
        frame = pd.DataFrame(X.toarray() if sparse.issparse(X) else X).copy()
        for j, levels in enumerate(self.levels if frame.shape[1] == len(self.levels) else ()):
            if levels:
                which, values = pd.factorize(frame.iloc[:, j])
                codes = {level: code for code, level in enumerate(levels)}
                found = np.array([*(codes.get(_plain(v), -1) for v in values), np.nan])[which]
                if (found < 0).any():
                    row = int((found < 0).argmax())
                    raise ValueError(
                        f"row {row} of column {frame.columns[j]!r} has the level "
                        f"{_plain(frame.iat[row, j])!r}, not one of those in training: "
                        f"{listed(levels)}"
                    )
                frame.isetitem(j, found)
        return frame if isinstance(X, pd.DataFrame) else frame.to_numpy()

    def check_counts(self, source: Any, names: Any) -> None:
        columns = self.where("counts")
        for part in blocks(*source.shape) if columns else ():
            block = np.nan_to_num(read(source, part)[:, columns])
            if (bad := (block < 0) | (block > LARGEST_COUNT) | (block != block.round())).any():
                row, column = np.argwhere(bad)[0]
                raise ValueError(
                    f"row {part.start + row} of column {listed([names[columns[column]]])} holds "
                    f"{block[row, column]:g}, and a count is a whole number "
                    f"from 0 to {LARGEST_COUNT:,}"
                )

    def decode(self, values: np.ndarray, X: Any, names: Any) -> Any:
        """Levels in place of codes. It is a data frame if X is one, with X's categorical types."""
        if not self.discrete and not isinstance(X, pd.DataFrame):
            return values
        frame = pd.DataFrame(
            values, getattr(X, "index", None) if isinstance(X, pd.DataFrame) else None, names
        )
        for j in self.where(*KINDS[2:]):
            column = pd.Series(self.levels[j]).to_numpy()[values[:, j].astype(int)]
            given = X.dtypes.get(names[j]) if isinstance(X, pd.DataFrame) else None
            if isinstance(given, pd.CategoricalDtype) and set(column) <= set(given.categories):
                column = pd.Categorical(column, dtype=given)
            frame.isetitem(j, column)
        if isinstance(X, pd.DataFrame):
            return frame
        text = any(isinstance(level, str) for levels in self.levels for level in levels or ())
        return frame.to_numpy(object if text else float)


def _chosen(X: Any, names: pd.Index, likelihood: Any) -> list[Any]:
    if isinstance(likelihood, Mapping):
        chosen: list[Any] = ["continuous"] * len(names)
        for column, kind in likelihood.items():
            chosen[position(column, names, "likelihood")] = kind
    elif likelihood != "auto":
        chosen = [likelihood] * len(names)
    elif sparse.issparse(X):
        chosen = ["counts" if looks_like_counts(X.tocsr()) else "continuous"] * len(names)
    else:
        numeric = np.array([kind.kind in "fiu" for kind in X.dtypes])
        values = X.loc[:, numeric].to_numpy(float, na_value=np.nan)
        whole = ~(np.nan_to_num(values) % 1).any(0) & ~(values < 0).any(0)
        numeric[numeric] = whole & (whole.any() and looks_like_counts(values[:, whole]))
        few = numeric.any() and np.median(X.loc[:, numeric].nunique()) <= 3 and numeric.sum() < 100
        chosen = [
            "counts" if n and not few else _guess(X.iloc[:, j]) for j, n in enumerate(numeric)
        ]
    for kind in chosen:
        if not isinstance(kind, list | tuple) and kind not in KINDS:
            raise ValueError(
                f"likelihood must be 'auto', one of {listed(KINDS)}, or a dictionary of those by "
                f"column, not {kind!r}"
            )
    return chosen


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
