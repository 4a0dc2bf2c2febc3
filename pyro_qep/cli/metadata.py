"""The columns that are not data, from text to what they hold, for the report."""

from dataclasses import dataclass

import pandas as pd

from ..plots.labels import FEW_LEVELS, MOST_LABELS
from ..reports.metadata import row_names
from .tables import Dataset, Layout, beside
from .tables.levels import is_missing
from .tables.numbers import Column


@dataclass(frozen=True)
class Metadata:
    frame: pd.DataFrame
    names: pd.Series | None  # of the rows
    labels: list[str]  # the label's column, if there is one


def described(data: Dataset) -> Metadata:
    """An unnamed column is called as in the command's other files."""
    typed = {
        name: _typed(texts, MOST_LABELS if name == data.label else FEW_LEVELS, data.decimal)
        for name, texts in data.side.items()
    }
    called = beside(data.side, pd.DataFrame()).columns
    frame = pd.DataFrame(typed, data.side.index).set_axis(called, axis=1)
    labels = [new for old, new in zip(data.side, called, strict=True) if old == data.label]
    naming = [data.left_out[name] in ("identifier", "row names or labels") for name in data.side]
    names = row_names(None, frame.loc[:, naming])
    return Metadata(frame, row_names(None, frame) if names is None else names, labels)


def _typed(texts: pd.Series, most_levels: int, decimal: str) -> pd.Series:
    """Numbers or dates, unless they are a few levels, or whole numbers that identify rows."""
    texts = texts.mask(is_missing(texts))
    seen = texts.dropna()
    if seen.nunique() <= most_levels:
        return texts
    if seen.str.isdecimal().all() and (seen.is_unique or seen.str.match(r"0\d|\d{9}").any()):
        return texts
    if seen.str.match(r"\d{4}-\d\d-\d\d").all():
        found = pd.to_datetime(texts, utc=True, format="ISO8601", errors="coerce")
    else:
        found = pd.Series(Column("", texts.fillna(""), Layout()).readable(decimal), texts.index)
    return found if found.count() == len(seen) else texts
