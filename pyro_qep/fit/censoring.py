"""Cells that are known only to lie below or above the value given."""

from dataclasses import replace

import numpy as np
from scipy.stats import norm, rv_continuous, truncnorm

from ..data.arrays import Seed
from ..data.table import Table
from ..kinds import Limits
from . import options
from .fit import Fit, Moments
from .law import modelled

_SWEEPS = 30  # of the start
_NEIGHBOURS = 10  # columns that it regresses on


class Intervals:
    """The censored cells of a table, in the order of ``cells``."""

    def __init__(self, table: Table, limits: Limits) -> None:
        self.table = table
        self.cells = np.nonzero(table.side["censored"])
        self.source = table.cells.astype(float)
        self.given = self.source[self.cells]
        self.below = table.side["censored"][self.cells] < 0
        self.whole = limits.whole[self.cells[1]]
        low = limits.low[self.cells[1]]
        high = limits.high[self.cells[1]]
        self.low = np.where(self.below, np.where(low < self.given, low, -np.inf), self.given)
        self.high = np.where(self.below, self.given, np.where(high > self.given, high, np.inf))

    def holding(self, values: np.ndarray | float) -> Table:
        source = self.source.copy()
        source[self.cells] = values
        return replace(self.table, source=source, gaps=bool(np.isnan(source).any()))

    def _within(self, mean: np.ndarray, std: np.ndarray, which: np.ndarray) -> rv_continuous:
        return truncnorm((self.low[which] - mean) / std, (self.high[which] - mean) / std, mean, std)

    def predicted(self, fit: Fit) -> Moments:
        """Each cell's mean and spread, given the cells of its row that are not censored."""
        fit.model.refuse("censored cells")
        law = modelled(fit, fit.schema.tamed(self.holding(np.nan)))
        return law.mean[self.cells], law.std[self.cells]

    def law(self, fit: Fit) -> rv_continuous:
        """The cells' laws within their intervals."""
        return self._within(*self.predicted(fit), np.arange(len(self.given)))

    def at_means(self, law: rv_continuous) -> Table:
        return self.holding(np.fmin(np.fmax(law.mean(), self.low), self.high))

    def draws(self, law: rv_continuous, n_draws: int, seed: Seed) -> np.ndarray:
        """[K, cells]. A column of whole numbers gets one on the right side."""
        generator = np.random.default_rng([options.seed_of(seed), 2])
        values = law.ppf(generator.random((n_draws, len(self.given))))
        whole = values.round() + (values.round() == self.given) * np.where(self.below, -1, 1)
        return np.where(self.whole & (self.low <= whole) & (whole <= self.high), whole, values)

    def start(self, generator: np.random.Generator) -> np.ndarray:
        """Draws by Tobit regressions. From the limits themselves, a mapping would learn a floor."""
        center = self.table.center
        scale = self.table.scale
        cells = np.nan_to_num((self.source - center) / scale)
        found = self.given.copy()
        for j in np.unique(self.cells[1]):
            own = self.cells[1] == j
            rows = self.cells[0][own]
            seen = ~np.isnan(self.source[:, j])
            alike = np.abs(cells[:, j] @ cells) / (np.linalg.norm(cells, axis=0) + 1e-9)
            others = [k for k in np.argsort(-alike) if k != j][: min(_NEIGHBOURS, seen.sum() // 10)]
            design = np.c_[np.ones(len(cells)), cells[:, others]]
            inverse = np.linalg.pinv(design[seen])
            for _ in range(_SWEEPS):
                mean = design @ (inverse @ cells[seen, j])
                std = (cells[:, j] - mean)[seen].std() + 1e-3
                law = self._within(mean[rows] * scale[j] + center[j], std * scale[j], own)
                found[own] = law.ppf(generator.random(len(rows)))
                cells[rows, j] = (found[own] - center[j]) / scale[j]
        return found


def intervals(table: Table, limits: Limits) -> Intervals | None:
    return Intervals(table, limits) if "censored" in table.side else None


def unknown(table: Table) -> np.ndarray:
    """The cells that are missing or censored."""
    return np.isnan(table.cells) | (table.side.get("censored", 0) != 0)


def settled(fit: Fit, table: Table) -> Table:
    """The table with each censored cell at its mean."""
    found = intervals(table, fit.limits)
    return table if found is None else found.at_means(found.law(fit))


def scores(fit: Fit, table: Table) -> np.ndarray:
    """The density of a row's other cells, times a normal chance of each interval given them."""
    found = intervals(table, fit.limits)
    if found is None:
        return fit.scores(table)
    mean, std = found.predicted(fit)
    chances = norm.logcdf(np.where(found.below, 1, -1) * (found.given - mean) / std)
    return fit.scores(found.holding(np.nan)) + np.bincount(found.cells[0], chances, len(table))
