"""From a user's table to a ``Fit``: ``prepare`` is the one way in, and ``train`` makes the fit."""

from .fit import Course, Fit
from .prepare import Prepared, prepare
from .schema import Schema
from .settings import Settings
from .training import fit_table, train

__all__ = ["Course", "Fit", "Prepared", "Schema", "Settings", "fit_table", "prepare", "train"]
