"""The law of a table's gaps: the model's, mixed with donors, and within the columns' limits."""

import numpy as np

from ...data.arrays import Seed
from ...data.table import Table
from ...fit import Fit, options
from ...fit.law import modelled
from .bank import bank_for

_RANKED = 8  # tables, at least, among which a draw is ranked


def moments(fit: Fit, table: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each gap's mean or likeliest level, and its deviation, [n, D]; and the levels' chances."""
    law = modelled(fit, table)
    mean = law.mean.copy()
    std = law.std
    bank = bank_for(fit, table)
    for gift in bank.gifts(table, law, fit.schema.columns.with_levels) if bank else ():
        cells = gift.cells
        kind = fit.schema.columns.kinds[cells[1]]
        own = law.chances[cells]
        own += gift.share[:, None] * (gift.donors.chances(gift.weights, own.shape[1]) - own)
        law.chances[cells] = own
        mean[cells] = own.argmax(1)
        std[cells] = kind.spread(own)
    for gift in bank.gifts(table, law, bank.continuous) if bank else ():
        cells = gift.cells
        mean[cells] += gift.shifts[0]
        mean[cells[0]] = fit.limits.inside(mean[cells[0]])
        unit = table.scale[cells[1]]
        values = (gift.donors.values - gift.donors.values[0]) / unit
        theirs = gift.weights @ values
        apart = theirs - (mean[cells] - gift.donors.values[0]) / unit
        ours = (std[cells] / unit) ** 2 + ((gift.doubt / unit) ** 2).sum(1)
        variance = (1 - gift.share) * (ours + gift.share * apart**2)
        variance += gift.share * (gift.weights @ values**2 - theirs**2)
        mean[cells] += gift.share * apart * unit
        std[cells] = np.sqrt(variance.clip(0)) * unit
    return fit.limits.inside(mean), std, law.chances


def draws(fit: Fit, table: Table, n_draws: int, seed: Seed) -> np.ndarray:
    """[K, n, D]. A donor takes the rank of the model's draw, so a row's gaps still go together."""
    bank = bank_for(fit, table)
    if bank is None:
        return fit.limits.possible(modelled(fit, table, n_draws, seed).draws)
    count = max(n_draws, _RANKED)
    law = modelled(fit, table, count, seed)
    found = law.draws
    generator = np.random.default_rng([options.seed_of(seed), 1])
    choices = generator.random(found.shape[:2])
    for gift in bank.gifts(table, law, fit.schema.columns.with_levels):
        rows, j = gift.cells
        levels = generator.random((count, len(rows)))
        theirs = gift.donors.quantiles(gift.weights, levels, generator)
        found[:, rows, j] = np.where(choices[:, rows] < gift.share, theirs, found[:, rows, j])
    for gift in bank.gifts(table, law, bank.continuous):
        rows, j = gift.cells
        std = law.std[rows, j]
        errors = (found[:, rows, j] - law.mean[rows, j]) / np.where(std > 0, std, 1)
        ranks = errors.ravel().argsort().argsort().reshape(errors.shape)
        levels = (ranks + generator.random(ranks.shape)) / ranks.size
        freedom = len(gift.donors.values)
        errors = std * errors + generator.normal(size=(count, gift.doubt.shape[1])) @ gift.doubt.T
        errors *= np.sqrt(freedom / generator.chisquare(freedom, (count, 1)))
        ours = law.mean[rows, j] + gift.shifts[1] + errors
        theirs = gift.donors.quantiles(gift.weights, levels, generator)
        found[:, rows, j] = np.where(choices[:, rows] < gift.share, theirs, ours)
    return fit.limits.possible(found[:n_draws])
