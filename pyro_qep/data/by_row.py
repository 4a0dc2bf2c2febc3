"""Side information with one entry a row: times, sequences, exposures, and a user's own."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..text import warn
from .arrays import to_numpy

_CALENDAR = re.compile(r"(19|20)\d\d([0-4]\d|5[0-3]|(0[1-9]|1[0-2])[0-3]\d(\d\d){0,3})")


def _column(given: Any, name: str, n_rows: int) -> pd.Series:
    given = to_numpy(given)
    if np.shape(given) not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{name} must have one entry for each of {n_rows} rows, not {np.shape(given)}"
        )
    column = pd.DataFrame(given).iloc[:, 0].infer_objects()
    _refuse(column.isna(), f"{name} is missing")
    return column


def _refuse(bad: Any, fault: str) -> None:
    if np.any(bad):
        raise ValueError(f"{fault} in row {int(np.argmax(bad))}")


def times(given: Any, n_rows: int) -> tuple[np.ndarray, bool | str]:
    """Numbers, and "dates" or "durations" if they are seconds from those. By default, row order."""
    if given is None:
        return np.arange(n_rows, dtype=float), False
    column = _column(given, "time", n_rows)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(), "durations"
    numbers = pd.to_numeric(column, errors="coerce")
    if column.dtype.kind != "M" and numbers.notna().mean() >= 0.5:
        numbers = numbers.to_numpy(float, na_value=np.nan)
        _refuse(~(np.abs(numbers) < 1e100), "time is not a finite number")
        if all(_CALENDAR.fullmatch(f"{number:.15g}") for number in numbers):
            warn(
                f"Times such as {numbers[0]:.15g} look like dates, but are taken as plain numbers, "
                "which jump at the end of a month or year. Convert them with pandas.to_datetime, "
                "or write them like 2024-01-31."
            )
        return numbers, False
    dates = pd.to_datetime(column, utc=True, format="ISO8601", errors="coerce")
    _refuse(
        dates.isna(), "time is neither a number nor a date written year first, like 2024-01-31,"
    )
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(), "dates"


def sequences(given: Any, n_rows: int) -> np.ndarray:
    if given is None:
        return np.zeros(n_rows, np.int64)
    return pd.factorize(_column(given, "sequence", n_rows))[0].astype(np.int64)


def bursts(time: np.ndarray, sequence: np.ndarray) -> np.ndarray:
    """Each row's burst. Rows share one if they are a moment apart, beside the longer gaps."""
    order = np.lexsort((time, sequence))
    gaps = np.diff(time[order])
    same = np.diff(sequence[order]) == 0
    moment = np.quantile(gaps[same], 0.85) / 10 if same.any() else 0
    return np.r_[0, np.cumsum(~same | (gaps > moment))][order.argsort()]


def exposures(given: Any, n_rows: int) -> np.ndarray:
    values = pd.to_numeric(_column(given, "exposure", n_rows), errors="coerce").to_numpy(float)
    _refuse(~((values > 1e-30) & (values < 1e30)), "exposure is not a positive number")
    return values


def extras(given: Any, n_rows: int) -> dict[str, np.ndarray]:
    if not isinstance(given, Mapping | pd.DataFrame):
        raise ValueError(f"extra must be a dictionary of names and values, not {given!r:.60}")
    found = {str(name): np.array(to_numpy(values)) for name, values in given.items()}
    for name, values in found.items():
        if values.shape[:1] != (n_rows,) or values.dtype.kind not in "biuf":
            raise ValueError(
                f"extra[{name!r}] must hold numbers, with one entry for each of {n_rows} rows, "
                f"not {values.dtype} of the shape {values.shape}"
            )
    return found
