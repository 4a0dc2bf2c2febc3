"""The law of a table's gaps: the model's, mixed with donors, and within the columns' limits."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ..data.table import Table, read
from . import options
from .bank import MOST_DONORS, Bank, Law, modelled, shift
from .fit import Fit

MOST_COLUMNS, FEWEST_DONORS = 32, 50
_RANKED = 8  # tables, at least, among which a draw is ranked


def _has_donors(fit: Fit) -> bool:
    model, known = fit.model, fit.training is not None and fit.schema.limits is not None
    return (
        known and model.stock and model.latents.independent and 1 < model.n_columns <= MOST_COLUMNS
    )


def _donated(fit: Fit, table: Table, law: Law, leveled: bool) -> Iterator[list[Any]]:
    """For each continuous column with donors, or each of levels: its gaps, the donors, and for each
    gap their weights and share; without levels, the trend's doubt and both trends' shifts.
    """
    if (training := fit.training) is None or not _has_donors(fit):
        return
    gaps, columns = np.isnan(read(table.source, slice(None))), fit.schema.columns
    enough = (~np.isnan(training.source)).mean(0) * min(len(training), MOST_DONORS) >= FEWEST_DONORS
    wanted = np.isin(np.arange(len(enough)), columns.with_levels if leveled else columns.raw)
    for j in np.flatnonzero(gaps.any(0) & enough & (wanted == leveled)).tolist():
        bank = fit.memo["bank"] = fit.memo.get("bank") or Bank(fit, training)
        (donors, share, slopes), rows = bank.column(j), np.flatnonzero(gaps[:, j])
        given, filled = bank.others(table.subset(rows), law.mean[rows], j)
        found = [(rows, j), donors, donors.weights(given, filled), share * donors.reach(filled)]
        if not leveled:
            terms, scales = donors.terms(filled), (law.std[rows, j], fit.schema.units[j])
            length = np.linalg.norm(terms, axis=1)  # A trend's doubt has the trend's own limit.
            doubt = terms * (shift(length, *scales) / length)[:, None]
            found += doubt, shift(slopes @ terms.T, *scales)
        yield found


def moments(fit: Fit, table: Table, scoring: str) -> list[np.ndarray]:
    """Each gap's mean or likeliest level, and its deviation, [n, D]; and the levels' chances."""
    law = modelled(fit, table, scoring)
    mean, std, chances = law.mean.copy(), law.std, law.chances
    for cells, donors, weights, share in _donated(fit, table, law, leveled=True):
        own, kind = chances[cells], fit.schema.columns.kinds[cells[1]]
        own += share[:, None] * (donors.chances(weights, own.shape[1]) - own)
        squares = kind.likelihood([kind], None).spread(torch.tensor(own))
        chances[cells], mean[cells], std[cells] = own, own.argmax(1), squares.sqrt()
    for cells, donors, weights, share, doubt, error in _donated(fit, table, law, leveled=False):
        mean[cells] += error[0]
        mean[cells[0]] = fit.schema.inside(mean[cells[0]])
        unit = table.scale[cells[1]]
        values = (donors.values - donors.values[0]) / unit
        theirs, ours = weights @ values, (mean[cells] - donors.values[0]) / unit
        variance = (1 - share) * ((std[cells] / unit) ** 2 + ((doubt / unit) ** 2).sum(1))
        variance += share * (weights @ values**2 - theirs**2 + (1 - share) * (theirs - ours) ** 2)
        mean[cells] += share * (theirs - ours) * unit
        std[cells] = np.sqrt(variance.clip(0)) * unit
    return [fit.schema.inside(mean), std, chances]


def draws(fit: Fit, table: Table, scoring: str, n_draws: int, seed: Any) -> np.ndarray:
    """[K, n, D]. A donor takes the rank of the model's draw, so a row's gaps still go together."""
    count = max(n_draws, _RANKED) if _has_donors(fit) else n_draws
    mean, std, _, found = law = modelled(fit, table, scoring, count, seed)
    generator = np.random.default_rng([options.seed_of(seed), 1])
    choices = generator.random(found.shape[:2])
    for (rows, j), donors, weights, share in _donated(fit, table, law, leveled=True):
        theirs = donors.quantiles(weights, generator.random((count, len(rows))), generator)
        found[:, rows, j] = np.where(choices[:, rows] < share, theirs, found[:, rows, j])
    for (rows, j), donors, weights, share, doubt, error in _donated(fit, table, law, leveled=False):
        errors = (found[:, rows, j] - mean[rows, j]) / np.where(std[rows, j] > 0, std[rows, j], 1)
        ranks = errors.ravel().argsort().argsort().reshape(errors.shape)
        levels = (ranks + generator.random(ranks.shape)) / ranks.size
        freedom = len(donors.values)
        errors = std[rows, j] * errors + generator.normal(size=(count, doubt.shape[1])) @ doubt.T
        errors *= np.sqrt(freedom / generator.chisquare(freedom, (count, 1)))
        ours = mean[rows, j] + error[1] + errors
        theirs = donors.quantiles(weights, levels, generator)
        found[:, rows, j] = np.where(choices[:, rows] < share, theirs, ours)
    return fit.schema.possible(found[:n_draws])
