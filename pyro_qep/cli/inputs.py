"""From the flags to a table and an estimator."""

import inspect
import os
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..data.arrays import Named, TableLike
from . import richer, tables
from .parser import flag
from .tables import Dataset, Layout, Sheet

if TYPE_CHECKING:
    from ..estimators import QEPLVM


def note(*lines: str) -> None:
    """To standard error, so that a table can be piped."""
    if os.environ.get("RANK", "0") == "0":
        print(*lines, sep="\n", file=sys.stderr)


def options(arguments: Namespace, target: Callable[..., object]) -> dict[str, Any]:
    """The options of ``target`` that were given."""
    names = inspect.signature(target).parameters
    return {n: v for n, v in vars(arguments).items() if n in names and v is not None}


def refuse_fitting_flags(arguments: Namespace, target: type, what: str, *free: str) -> None:
    """A saved model would ignore them, but for the ``free`` ones."""
    names = [*options(arguments, target)]
    names += [name for name in ("columns", "covariate") if getattr(arguments, name)]
    for name in names:
        if name not in (*free, "random_state", "verbose"):
            raise ValueError(f"{flag(name)} cannot go with a saved {what}, which is already fitted")


def read(arguments: Namespace) -> Sheet:
    layout = Layout(**{part.name: getattr(arguments, part.name) for part in fields(Layout)})
    return tables.read(arguments.table, layout)


def load(arguments: Namespace, model: object = None, sheet: Sheet | None = None) -> Dataset:
    """The table as the options describe it or, for a fitted model, the columns that it needs."""
    sheet = sheet or read(arguments)
    roles = richer.roles(arguments, model)
    names = getattr(model, "feature_names_in_", None)
    if names is None or (sheet.matrix is not None and not sheet.matrix_names):
        data = tables.select(sheet, roles)
    else:
        roles.columns = list(names)
        data = tables.select(sheet, roles, "the model")
        for frame in (data.values, data.censored):
            if isinstance(frame, pd.DataFrame):
                frame.columns = roles.columns  # as the model spells them
    note(*data.describe())
    return data


def table(data: Dataset) -> TableLike:
    """With the names of a sparse matrix's columns."""
    if data.names is None or isinstance(data.values, pd.DataFrame):
        return data.values
    return Named(data.values, data.names)


def estimator(arguments: Namespace, data: Dataset) -> "QEPLVM":
    from ..estimators import QEPLVM

    return QEPLVM(**options(arguments, QEPLVM) | richer.options(arguments, data))
