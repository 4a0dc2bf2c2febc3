"""Which columns are data, which describe the rows, and which are left out."""

import difflib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ...text import listed, warn
from .annotations import check_annotations
from .codes import check_codes, check_matrix_codes, naming_role
from .levels import is_missing, levels_of, spelled_alike, text_of
from .numbers import Column, decimal_mark, missing_codes
from .sheet import Sheet, clean_name
from .summaries import check_summaries

_LABEL_NAMES = ("label", "class", "target")
_GROUP_NAMES = re.compile(r"label|class|group|type|species|category|cluster|condition", re.I)
_MOST_LEVELS = 60


@dataclass
class Roles:
    columns: list[str] | None = None
    drop: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    label: str | None = None
    covariates: list[str] = field(default_factory=list)
    by_row: dict[str, str] = field(default_factory=dict)  # such as {"time": "day"}
    levels: list[str] = field(default_factory=list)  # data, whether of numbers or of text
    any_levels: bool = False  # so is any text column with few values
    spellings: dict[str, list[str]] = field(default_factory=dict)  # levels that are expected
    censoring: bool = False  # whether <0.2 and >100 can be taken
    any_rows: bool = False  # whether a row that looks like a summary or a note only gets a warning
    any_cells: bool = False  # and so does a number that looks like a code


@dataclass
class Dataset:
    values: Any  # a data frame, an array or a sparse matrix
    names: list[str] | None
    side: pd.DataFrame  # the text, labels and identifiers that go into the results
    label: str | None
    covariates: pd.DataFrame | None
    left_out: dict[str, str]  # name: reason
    notes: list[str] = field(default_factory=list)
    by_row: dict[str, pd.Series] = field(default_factory=dict)
    censored: pd.DataFrame | None = None
    decimal: str = "."
    templates: dict[str, str] = field(default_factory=dict)  # such as {"share": "{}%"}

    def given(self, rows: Any = slice(None)) -> dict[str, Any]:
        """The side information of some rows, by argument."""
        parts = {"covariates": self.covariates, "censored": self.censored, **self.by_row}
        return {name: part.iloc[rows] for name, part in parts.items() if part is not None}

    def column_names(self) -> list[str]:
        return self.names or [f"x{i + 1}" for i in range(self.values.shape[1])]

    def describe(self) -> list[str]:
        n_rows, n_columns = self.values.shape
        used = "" if self.names is None else f": {listed(self.names, 12)}"
        lines = [f"Using {n_rows:,} rows and {n_columns:,} columns{used}"]
        for reason in dict.fromkeys(self.left_out.values()):
            names = [n or "(first column)" for n, r in self.left_out.items() if r == reason]
            lines.append(f"Left out ({reason}): {listed(names, 30)}")
        return lines + self.notes


def resolve(names: list[str], known: list[str], flag: str) -> list[str]:
    """Each entry is a name, or names joined by commas."""
    parts = [[n] if clean_name(n) in known else n.split(",") for n in names]
    found = [clean_name(name) for part in parts for name in part]
    if missing := [name for name in found if name not in set(known)]:
        close = difflib.get_close_matches(missing[0], known, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has {listed(known)}."
        raise ValueError(f"the table lacks {listed(missing, 30)}, needed by {flag}. {hint}")
    return list(dict.fromkeys(found))


def _guess_role(column: Column) -> str | None:
    """Why a column that the user did not name is not data."""
    if column.name.lower() in _LABEL_NAMES:
        return "label"
    return naming_role(column) if column.is_numeric() else "text"


def _default_label(side: pd.DataFrame, left_out: dict[str, str]) -> str | None:
    most = min(_MOST_LEVELS, len(side) // 2)
    free = [
        name for name in side if left_out[name] not in ("identifier", "date", "time", "exposure")
    ]
    groups = [name for name in free if 2 <= side[name].nunique() <= most]
    marked = [name for name in side if left_out[name] == "label"]
    return next(
        iter(marked or [n for n in groups if not n or _GROUP_NAMES.search(n)] or groups), None
    )


@contextmanager
def _doubts(harmless: bool) -> Iterator[None]:
    """A check that only suspects something stops the command, unless that would do no harm."""
    try:
        yield
    except ValueError as doubt:
        if not harmless:
            raise
        warn(f"taken as data, though {doubt}")


def select(sheet: Sheet, roles: Roles, columns_flag: str = "--columns") -> Dataset:
    def alike(levels: pd.Series) -> pd.Series:
        return spelled_alike(levels, sheet.layout, roles.spellings.get(levels.name, ()))

    cells, header = sheet.cells, list(sheet.cells.columns)
    in_matrix = sheet.matrix_names or []
    left_out = {"": "row names or labels"} if "" in header else {}
    for names, flag, reason in (
        (roles.drop, "--drop", "dropped"),
        (roles.ids, "--id", "identifier"),
        (roles.covariates, "--covariate", "covariate"),
        *(([name], f"--{role}", role) for role, name in roles.by_row.items()),
        ([] if roles.label is None else [roles.label], "--label", "label"),
    ):
        known = header + in_matrix if flag == "--drop" else header
        found_names = resolve(names, known, flag)
        if reason in ("label", *roles.by_row) and names and found_names != [clean_name(names[0])]:
            raise ValueError(f"{flag} takes one column, not {names[0]!r}")
        left_out |= dict.fromkeys(found_names, reason)
    offered = header if sheet.matrix is None else in_matrix
    chosen = offered if roles.columns is None else resolve(roles.columns, offered, columns_flag)
    parsed, notes, worded_levels = {}, sheet.notes, {}
    if sheet.matrix is None:
        parsed = {n: Column(n, cells[n], sheet.layout) for n in chosen if n not in left_out}
        sure = resolve(sheet.layout.keep_columns, header, "--keep-columns")
        sure += resolve(roles.levels, header, "--likelihood")
        guesses = {n: _guess_role(c) for n, c in parsed.items() if not (roles.columns or n in sure)}
        texts = {
            n: levels_of(c.cells, sheet.layout)
            for n, c in parsed.items()
            if not c.is_numeric() or c.name in sure
        }
        most = min(_MOST_LEVELS, len(cells) // 4)
        few = [n for n, t in texts.items() if roles.any_levels and 2 <= t.nunique() <= most]
        few = [n for n in few if guesses.get(n, "text") == "text"]
        named = {*few, *resolve(roles.levels, header, "--likelihood")}
        worded_levels = {
            n: alike(t) for n, t in texts.items() if n in named and not parsed[n].is_numeric()
        }
        guesses = {name: reason for name, reason in guesses.items() if name not in worded_levels}
        if {"identifier", "date"} & set(guesses.values()):
            notes = [*notes, "If an identifier or a date is data, name it in --keep-columns."]
        left_out |= {name: reason for name, reason in guesses.items() if reason}
    barred = (
        left_out if sheet.matrix is None else {n for n, r in left_out.items() if r == "dropped"}
    )
    names = [name for name in chosen if name not in barred]
    used = set(names) if sheet.matrix is None else set()
    left_out |= {name: "not chosen" for name in header if name not in left_out and name not in used}

    covariate_names = resolve(roles.covariates, header, "--covariate")
    covariates = [Column(name, cells[name], sheet.layout) for name in covariate_names]
    numeric = [parsed[name] for name in names if name in parsed and name not in worded_levels]
    marks = {c.name: own for c in numeric if roles.censoring and (own := c.uncensor()).any()}
    censored = pd.DataFrame(marks).reindex(columns=names, fill_value=0) if marks else None
    notes = [*notes, f"Read < and > as censored cells in: {listed(marks, 30)}"] if marks else notes
    decimal = decimal_mark(numeric + [c for c in covariates if c.is_numeric()], sheet.layout)
    carried = [name for name in header if left_out.get(name, "dropped") != "dropped"]
    side = pd.DataFrame({n: text_of(cells[n]) for n in carried}, cells.index).reset_index(drop=True)
    if sheet.matrix is not None:
        values = _from_matrix(sheet, names, roles)
    elif not numeric and worded_levels:
        values = pd.DataFrame(worded_levels)
    elif all(column.empty for column in numeric):
        raise ValueError(
            f"the table has no numeric column among {listed(header)}. If it should, check --sep, "
            "--decimal, --header-row and --keep-columns"
        )
    else:
        found = {column.name: column.readable(decimal) for column in numeric}
        with _doubts(roles.any_cells):
            check_codes(found, sheet.layout)
        values, worded = pd.DataFrame(found), [c for c in numeric if not c.reads[decimal].all()]
        labels = [side[name] for name in side] + [text_of(column.cells) for column in worded]
        with _doubts(roles.any_rows):
            check_summaries(values.set_axis(cells.index), labels, sheet.layout)
            check_annotations(values.set_axis(cells.index), labels, sheet.layout)
        if marked := [column.name for column in numeric if column.unit]:
            notes = [*notes, f"Read as written, less the % or currency sign: {listed(marked, 30)}"]
        for column in numeric:
            column.check(found[column.name], decimal)
        values = (
            pd.concat([values, *worded_levels.values()], axis=1)[names] if worded_levels else values
        )

    label = _default_label(side, left_out) if roles.label is None else clean_name(roles.label)
    amounts = {c.name: c.check(c.readable(decimal), decimal) for c in covariates if c.is_numeric()}
    check_codes(amounts, sheet.layout)
    design = {
        n: amounts[n] if n in amounts else alike(side[n].mask(is_missing)) for n in covariate_names
    }
    given = pd.DataFrame(design) if design else None
    by_row = {
        role: Column(clean_name(n), cells[clean_name(n)], sheet.layout)
        for role, n in roles.by_row.items()
    }
    entries = {
        role: pd.Series(c.check(c.readable(decimal), decimal), name=c.name)
        if c.is_numeric()
        else alike(levels_of(c.cells, sheet.layout))
        for role, c in by_row.items()
    }
    templates = {column.name: column.template for column in numeric if column.unit}
    return Dataset(
        values,
        names or None,
        side,
        label,
        given,
        left_out,
        notes,
        entries,
        censored,
        decimal,
        templates,
    )


def _from_matrix(sheet: Sheet, names: list[str], roles: Roles) -> Any:
    matrix = sheet.matrix
    if sheet.matrix_names is not None and names != sheet.matrix_names:
        matrix = matrix[:, pd.Index(sheet.matrix_names).get_indexer(names)]
    if codes := missing_codes(sheet.layout):
        matrix = matrix.astype(np.result_type(matrix.dtype, np.float32))
        cells = matrix.data if sparse.issparse(matrix) else matrix
        cells[np.isin(cells, np.array(codes, cells.dtype))] = np.nan
    if sparse.issparse(matrix):
        return matrix
    with _doubts(roles.any_cells):
        check_matrix_codes(matrix, names, sheet.layout)
    return matrix if sheet.matrix_names is None else pd.DataFrame(matrix, columns=names, copy=False)
