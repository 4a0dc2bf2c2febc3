"""CSV in which a user's text stays text."""

import re
import sys
from pathlib import Path

import pandas as pd

from ...files import atomic

_FORMULA = re.compile(r"(?![-+]?\d+(\.\d*)?([eE][-+]?\d+)?\Z)\s*[-+=@]")


def as_text(cell: object) -> object:
    """A spreadsheet runs what starts with = + - or @, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """Undo ``as_text``, so that our own files can be read again."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def beside(side: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """The table's own columns, renamed where they would clash, and then the results."""
    names: list[str] = []
    for name in side.columns:
        new = name or ("name" if side[name].is_unique else "label")
        while new in results.columns or new in names or (new != name and new in side.columns):
            new += "_"
        names.append(new)
    return pd.concat([side.set_axis(names, axis=1), results], axis=1)


def write_csv(frame: pd.DataFrame, path: Path | None) -> None:
    """Write atomically, or to standard output."""
    safe = frame.apply(
        lambda column: column if column.dtype.kind in "fiub" else column.map(as_text)
    )
    safe = safe.rename(columns=as_text)
    if path is None:
        safe.to_csv(sys.stdout, index=False, lineterminator="\n")
        return
    with atomic(path) as temporary:
        safe.to_csv(temporary, index=False)
