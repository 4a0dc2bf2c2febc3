"""From a table to a detector: screen its columns, deal its rows, fit, and drop the wild rows."""

import math
import sys
from dataclasses import replace

import numpy as np

from ...data import wild
from ...data.table import Table
from ...fit import Prepared, advice, options
from ...progress import progress
from ...text import listed
from . import columns, tails, threshold
from .dealing import FOLDS, Deal
from .folds import Fold, Folds
from .threshold import Threshold

MOST_COLUMNS = 4000  # Each model's noise is held as a full matrix.


def check_width(shape: tuple[int, ...]) -> None:
    if len(shape) == 2 and shape[1] > MOST_COLUMNS:
        raise ValueError(
            f"a detector takes at most {MOST_COLUMNS:,} columns, not {shape[1]:,}. Select some, "
            "or use QEPLVM's score_samples."
        )


def learn(prepared: Prepared, given: Table, time: np.ndarray | None, rate: float | None) -> Folds:
    """Fit the folds, and fit them again if some rows turn out to be wild.

    :param given: the table with its wild cells.
    :param time: if any, the rows are a series in that order.
    :param rate: of false alarms, if the rows must support one.
    """
    seed = options.seed_of(prepared.settings["random_state"])
    order = np.arange(len(given)) if time is None else time.argsort(kind="stable")
    table, left_out = _screened(prepared, order)
    deal = Deal.of(table, order, time is not None, seed)
    rows = deal.mixed
    if rate is not None:
        threshold.check_support(rate, len(rows), deal.independent)
    if prepared.settings["verbose"]:
        series = f"a series, worth about {deal.independent:,.0f} independent ones"
        taken = series if math.isfinite(deal.independent) else "independent of their neighbours"
        print(f"The rows are taken as {taken}.", file=sys.stderr)

    each, scores = _fitted(prepared, table, left_out, deal, rows, seed)
    odd = tails.wild_rows(scores)
    if odd.any():
        names = np.array(prepared.row_names or range(len(given)))[np.sort(rows[odd])]
        advice.warn(f"These rows are far odder than all others, and are left out: {listed(names)}.")
        rows = rows[~odd]
        each, scores = _fitted(prepared, table, left_out, deal, rows, seed)
    if rate is not None:
        threshold.note_shortage(rate, len(rows))
    held_out = _held_out(each, given, deal.fold).round(6)
    return Folds(each, Threshold.of(scores, deal.independent), left_out, held_out)


def _screened(prepared: Prepared, order: np.ndarray) -> tuple[Table, np.ndarray]:
    """The table with gaps for its typos, and zeros in the columns that count its rows.

    Then a mask of those columns. A cell far too mild for ``prepare`` can still set a threshold.
    """
    schema = prepared.schema
    cells = columns.steadied(prepared.table.cells.astype(float))
    left_out = columns.counters(cells[order], schema)
    if left_out.any():
        names = listed(schema.labels[left_out])
        advice.warn(f"These columns only count or rise with the rows, and are left out: {names}.")
    odd = tails.wild_cells(cells) & ~left_out
    odd[:, schema.columns.with_levels] = False
    wild.name(cells, np.argwhere(odd), schema.labels, masked=True)
    cells[odd] = np.nan
    empty = np.isnan(cells[:, ~left_out]).all(1, keepdims=True)
    cells[:, left_out] = np.where(empty, np.nan, 0)
    cells[:, (~np.isnan(cells)).sum(0) == 1] = np.nan  # Its centre would be that cell.
    own = columns.rescaled(cells, schema, prepared.settings)
    gaps = bool(np.isnan(cells).any())
    return Table(cells, own.center, own.scale, prepared.table.side, gaps), left_out


def _fitted(
    prepared: Prepared, table: Table, left_out: np.ndarray, deal: Deal, rows: np.ndarray, seed: int
) -> tuple[list[Fold], np.ndarray]:
    """The folds of these rows, and the rows' held-out scores."""
    settings = prepared.settings
    schema = columns.rescaled(table.cells[rows], prepared.schema, settings)
    table = replace(table, center=schema.center, scale=schema.scale)
    fold = deal.fold[rows]
    each = []
    for k in progress(settings["verbose"], range(FOLDS), "fitting"):
        taught = rows[fold != k]
        quiet = settings.changed(random_state=seed + k, verbose=False)
        part = table.subset(taught)
        each.append(Fold.train(schema, quiet, part, deal.copies[taught], left_out, len(rows)))
    scores = _held_out(each, table.subset(rows), fold)
    # In a series the stretches differ, and the threshold must see that.
    pooled = math.isfinite(deal.independent)
    own_rows = [(fold == k) | (fold < 0) | pooled for k in range(FOLDS)]
    usual = [np.median(scores[own]).round(threshold.DIGITS) for own in own_rows]
    each = [replace(one, usual=float(own)) for one, own in zip(each, usual, strict=True)]
    return each, scores - np.take(usual, fold)


def _held_out(each: list[Fold], table: Table, fold: np.ndarray) -> np.ndarray:
    found = np.empty(len(table))
    for k, one in enumerate(each):
        (rows,) = (fold % FOLDS == k).nonzero()  # The last model judges the common rows.
        found[rows] = one.scores(table.subset(rows))
    return found
