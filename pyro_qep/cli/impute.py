"""The command ``impute``: the table with its gaps filled, their spreads, and draws of them."""

import hashlib
import json
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from ..text import listed
from . import inputs, results, richer, tables
from .tables import Dataset, Filling, Sheet
from .tables.names import format_of

if TYPE_CHECKING:
    from ..estimators import QEPLVM


def impute(arguments: Namespace) -> None:
    out = arguments.out
    count = arguments.draws or 0
    if count and not out:
        raise ValueError("--draws writes several files, so it needs --out")
    companions = _companions(out, count) if out else []
    tables.check_format(out, like=arguments.table)
    for path in [out, *companions]:
        results.check_target(path, arguments.table, arguments.model)
    if out:
        _refuse_to_replace_others(out, companions)
    lvm = _saved(arguments) if arguments.model else None
    sheet = inputs.read(arguments)
    data = inputs.load(arguments, lvm, sheet)
    if lvm is None:
        lvm = inputs.estimator(arguments, data).fit(inputs.table(data), **data.given())
    elif arguments.bounds:
        lvm.set_params(bounds=richer.bounds(arguments, data))
    data, rows = _with_empty_rows(data, sheet)

    def framed(table: object) -> pd.DataFrame:
        dense = table.toarray() if sparse.issparse(table) else table  # type: ignore[attr-defined]
        return pd.DataFrame(dense).set_axis(data.column_names(), axis=1).set_axis(rows)

    given = framed(data.values)
    gaps = given.isna() if data.censored is None else given.isna() | (framed(data.censored) != 0)
    filled, spreads = map(framed, lvm.impute(inputs.table(data), return_std=True, **data.given()))
    if out is None:
        Filling(sheet, data, filled.where(gaps)).write(None)
        inputs.note(f"Filled {gaps.sum().sum():,} cells.")
        return
    drawn = []
    if count:
        found = lvm.sample_imputations(
            inputs.table(data), count, arguments.random_state, **data.given()
        )
        drawn = [framed(table) for table in found]
    with results.staged(out.parent) as scratch:
        Filling(sheet, data, filled.where(gaps)).write(scratch / out.name)
        Filling(sheet, data, spreads, spreads=True).write(scratch / companions[0].name)
        for table, path in zip(drawn, companions[1:], strict=False):
            Filling(sheet, data, table.where(gaps)).write(scratch / path.name)
        if drawn:
            _draw_picture(given.mask(gaps), drawn, scratch / companions[-1].name)
        _record(out, scratch)
    draws = f". The draws are {companions[1]} to {companions[-2].name}" if count else ""
    inputs.note(
        f"Filled {gaps.sum().sum():,} cells. Wrote {out}, and their spreads to "
        f"{companions[0]}{draws}"
    )


def _saved(arguments: Namespace) -> "QEPLVM":
    from ..estimators import QEPLVM

    inputs.refuse_fitting_flags(arguments, QEPLVM, "model", "bounds")
    return QEPLVM.load(arguments.model)


def _with_empty_rows(data: Dataset, sheet: Sheet) -> tuple[Dataset, pd.Index]:
    """The rows to fill, and their numbers. An empty one counts if a row of data follows it, unless
    it needs side information, or is in a workbook, where it may be only a space.
    """
    rows = sheet.cells.index
    if not sheet.empty_rows:
        return data, rows
    among = [number for number in sheet.empty_rows if number < rows[-1]]
    if data.covariates is not None or data.by_row or format_of(sheet.path) == "xlsx":
        among = []
    left = sorted(set(sheet.empty_rows) - set(among))
    if left:
        inputs.note(f"Left empty, as nothing shows them to be rows of data: row {listed(left)}")
    if not among:
        return data, rows
    inputs.note(
        f"Filled, though all empty: row {listed(among)}. --skip-rows leaves a row as it is."
    )
    longer = range(len(rows) + len(among))
    censored = None if data.censored is None else data.censored.reindex(longer, fill_value=0)
    data = replace(data, values=data.values.reindex(longer), censored=censored)
    return data, rows.append(pd.Index(among))


def _draw_picture(holed: pd.DataFrame, drawn: list[pd.DataFrame], path: Path) -> None:
    """The draws beside the observed values, if any numbers were filled."""
    from matplotlib.figure import Figure

    from ..plots import imputations

    gaps = holed.select_dtypes(np.number).isna()
    if (gaps.any() & ~gaps.all()).any():
        figure = Figure((8, 6), layout="constrained")
        imputations(holed, drawn, ax=figure.subplots())
        figure.savefig(path)


def _companions(out: Path, count: int) -> list[Path]:
    """The files that are named after ``out``: the spreads, the draws, and their picture."""
    tags = ["std", *(f"{k:0{len(str(count))}}" for k in range(1, count + 1))]
    picture = [tables.companion(out, "draws", ".png")] if count else []
    return [*(tables.companion(out, tag) for tag in tags), *picture]


def _ledger(out: Path) -> Path:
    """The user named only ``out``, so this hidden file says which of the others are ours."""
    return out.with_name("." + tables.companion(out, "files", ".json").name)


def _digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _written(out: Path) -> dict[str, str]:
    ledger = _ledger(out)
    return json.loads(ledger.read_text("utf-8")) if ledger.exists() else {}


def _record(out: Path, scratch: Path) -> None:
    digests = _written(out) | {path.name: _digest(path) for path in scratch.iterdir()}
    results.write_json(digests, scratch / _ledger(out).name)


def _refuse_to_replace_others(out: Path, companions: list[Path]) -> None:
    ours = _written(out)
    for path in companions:
        if path.exists() and ours.get(path.name) != _digest(path):
            raise ValueError(
                f"{path} would be replaced, and is not as an earlier run with this --out left it: "
                "move it, or choose another --out"
            )
