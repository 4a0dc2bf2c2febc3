"""A user's table with its gaps and censored cells filled."""

import numpy as np
import pandas as pd

from ...data.arrays import Result, Seed, TableLike
from ...data.table import Table
from ...fit import Fit, censoring, options
from . import laws


def _with(fit: Fit, X: TableLike, table: Table, guesses: np.ndarray) -> Result:
    cells = np.where(censoring.unknown(table), fit.schema.columns.nearest(guesses), table.cells)
    return fit.schema.decode(cells, X)


def filled(
    fit: Fit, X: TableLike, table: Table, possible: bool = False
) -> tuple[Result, np.ndarray]:
    """X, which was read as ``table``, with a mean in each unknown cell; and their spreads.

    :param possible: take the nearest value that the column could hold.
    """
    intervals = censoring.intervals(table, fit.limits)
    law = intervals and intervals.law(fit)
    settled = intervals.at_means(law) if intervals else table
    mean, std, _ = laws.moments(fit, fit.schema.tamed(settled))
    mean = fit.limits.possible(mean) if possible else mean
    if intervals and law:
        mean[intervals.cells] = settled.source[intervals.cells]
        std[intervals.cells] = np.nan_to_num(law.std())
    return _with(fit, X, table, mean), np.where(censoring.unknown(table), std, 0)


def completions(fit: Fit, X: TableLike, table: Table, count: int, seed: Seed) -> list[Result]:
    options.check_count(count, "n_draws")
    intervals = censoring.intervals(table, fit.limits)
    law = intervals and intervals.law(fit)
    settled = intervals.at_means(law) if intervals else table
    found = laws.draws(fit, fit.schema.tamed(settled), count, seed)
    if intervals:
        rows, columns = intervals.cells
        found[:, rows, columns] = intervals.draws(law, count, seed)
    return [_with(fit, X, table, one) for one in found]


def chances(fit: Fit, table: Table, index: pd.Index | None) -> dict[object, pd.DataFrame]:
    """For each column of levels, each row's probability of each; 1 for an observed level."""
    schema = fit.schema
    if not schema.columns.with_levels:
        raise ValueError("the model has no column of levels: see the option likelihood")
    table = schema.tamed(censoring.settled(fit, table))
    guesses = laws.moments(fit, table)[2]
    found = {}
    for j in schema.columns.with_levels:
        levels = list(schema.columns.kinds[j].levels or ())
        given = table.cells[:, [j]]
        own = np.where(np.isnan(given), guesses[:, j, : len(levels)], given == range(len(levels)))
        found[schema.labels.tolist()[j]] = pd.DataFrame(own, index, levels)
    return found
