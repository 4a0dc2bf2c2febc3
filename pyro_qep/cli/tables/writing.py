"""Tables in the format that their name says, in which a user's text stays text."""

import re
import sys
from datetime import date, time
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from .names import format_of, separator_of

if TYPE_CHECKING:
    from openpyxl.cell import Cell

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


def write_table(frame: pd.DataFrame, path: Path | None) -> None:
    """To a file, or as CSV to standard output."""
    kind = format_of(path)
    if kind == "parquet":
        frame.to_parquet(path, index=False)
    elif kind == "xlsx":
        _write_workbook(frame, path)
    else:
        safe = frame.apply(lambda own: own if own.dtype.kind in "fiubM" else _escaped(own))
        safe = safe.rename(columns=as_text)
        sep = separator_of(path) or ","
        safe.to_csv(path or sys.stdout, sep=sep, index=False, lineterminator="\n")


def _escaped(column: pd.Series) -> pd.Series:
    """``Series.map`` would turn whole numbers with gaps into floats."""
    return pd.Series([as_text(cell) for cell in column], column.index, object)


def put(cell: "Cell", value: object) -> None:
    """Into a workbook, whose numbers have 15 digits and whose dates have no zone."""
    too_long = isinstance(value, Integral) and abs(int(value)) >= 10**15
    if pd.isna(value) is True or (isinstance(value, str) and not value):
        cell.value = None
    elif isinstance(value, Real | date | time) and not too_long and not getattr(value, "tzinfo", 0):
        cell.value = value
    else:
        cell.value = str(value)
        cell.data_type = "s"  # and never a formula


def _write_workbook(frame: pd.DataFrame, path: Path | None) -> None:
    from openpyxl import Workbook

    book = Workbook()
    for row, values in enumerate([frame.columns, *frame.astype(object).to_numpy()], 1):
        for column, value in enumerate(values, 1):
            put(book.active.cell(row, column), value)
    book.save(path)
