"""Cells that are known only to lie below or above the value given."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import norm, truncnorm

from ..data.table import Table, read
from ..lvm.assembly import layer_class
from . import options
from .bank import modelled
from .fit import Fit
from .schema import Schema
from .settings import Settings

_ROUNDS, _STEPS = 2, 150  # of the fit, after its first
_SWEEPS, _NEIGHBOURS = 30, 10  # of the start


class Intervals:
    """The censored cells of a table, in the order of ``cells``."""

    def __init__(self, schema: Schema, table: Table) -> None:
        self.table, self.cells = table, np.nonzero(table.side["censored"])
        self.source = read(table.source, slice(None)).astype(float)
        given, below = self.source[self.cells], table.side["censored"][self.cells] < 0
        low = -np.inf if schema.limits is None else schema.limits.low[self.cells[1]]
        high = np.inf if schema.limits is None else schema.limits.high[self.cells[1]]
        self.low = np.where(below, np.where(low < given, low, -np.inf), given)
        self.high = np.where(below, given, np.where(high > given, high, np.inf))
        self.given, self.below = given, below

    def holding(self, values: Any) -> Table:
        source = self.source.copy()
        source[self.cells] = values
        return replace(self.table, source=source, gaps=bool(np.isnan(source).any()))

    def within(self, mean: Any, std: Any, which: Any = slice(None)) -> Any:
        return truncnorm((self.low[which] - mean) / std, (self.high[which] - mean) / std, mean, std)

    def predicted(self, fit: Fit, scoring: str) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's mean and spread, given the cells of its row that are not censored."""
        fit.model.refuse("censored cells")
        mean, std, *_ = modelled(fit, fit.schema.tamed(self.holding(np.nan)), scoring)
        return mean[self.cells], std[self.cells]

    def start(self, generator: np.random.Generator) -> np.ndarray:
        """Draws by Tobit regressions. From the limits themselves, a mapping would learn a floor."""
        center, scale = self.table.center, self.table.scale
        cells, found = np.nan_to_num((self.source - center) / scale), self.given.copy()
        for j in np.unique(self.cells[1]):
            own, seen = self.cells[1] == j, ~np.isnan(self.source[:, j])
            alike = np.abs(cells[:, j] @ cells) / (np.linalg.norm(cells, axis=0) + 1e-9)
            others = [k for k in np.argsort(-alike) if k != j][: min(_NEIGHBOURS, seen.sum() // 10)]
            design, rows = np.c_[np.ones(len(cells)), cells[:, others]], self.cells[0][own]
            inverse = np.linalg.pinv(design[seen])
            for _ in range(_SWEEPS):
                mean = design @ (inverse @ cells[seen, j])
                std = (cells[:, j] - mean)[seen].std() + 1e-3
                law = self.within(mean[rows] * scale[j] + center[j], std * scale[j], own)
                found[own] = law.ppf(generator.random(len(rows)))
                cells[rows, j] = (found[own] - center[j]) / scale[j]
        return found


def intervals(schema: Schema, table: Table) -> Intervals | None:
    return Intervals(schema, table) if "censored" in table.side else None


def unknown(table: Table) -> np.ndarray:
    """The cells that are missing or censored."""
    return np.isnan(read(table.source, slice(None))) | (table.side.get("censored", 0) != 0)


def scores(fit: Fit, table: Table, scoring: str) -> np.ndarray:
    """The density of a row's other cells, times a normal chance of each interval given them."""
    if (found := intervals(fit.schema, table)) is None:
        return fit.scores(table, scoring)
    mean, std = found.predicted(fit, scoring)
    chances = norm.logcdf(np.where(found.below, 1, -1) * (found.given - mean) / std)
    return fit.scores(found.holding(np.nan), scoring) + np.bincount(
        found.cells[0], chances, len(table)
    )


def settled(fit: Fit, table: Table, scoring: str) -> tuple[Table, Any, Any]:
    """The table with each censored cell at its mean, those cells, and their laws, if it has any."""
    if (found := intervals(fit.schema, table)) is None:
        return table, None, None
    law = found.within(*found.predicted(fit, scoring))
    return found.holding(np.fmin(np.fmax(law.mean(), found.low), found.high)), found.cells, law


def draws(schema: Schema, table: Table, law: Any, n_draws: int, seed: Any) -> np.ndarray:
    """[K, cells], from their laws. A column of whole numbers gets one on the right side."""
    found, generator = Intervals(schema, table), np.random.default_rng([options.seed_of(seed), 2])
    values = law.ppf(generator.random((n_draws, len(found.given))))
    whole = values.round() + (values.round() == found.given) * np.where(found.below, -1, 1)
    wanted = schema.limits is not None and schema.limits.whole[found.cells[1]]
    return np.where(wanted & (found.low <= whole) & (whole <= found.high), whole, values)


def trained(train: Callable[..., Fit], schema: Schema, settings: Settings, table: Table) -> Fit:
    """Stochastic EM: train on draws from the intervals, draw again from the fit, and go on."""
    if (found := intervals(schema, table)) is None:
        return train(schema, settings, table)
    layer_class(settings["coupling"]).refuse("censored cells")
    generator = np.random.default_rng(0)  # The same in every worker, and after a checkpoint.
    given = settings.given | {"encoder": False}
    fit = train(schema, replace(settings, given=given), found.holding(found.start(generator)))
    schema, settings = fit.schema, replace(settings, constant=fit.settings.constant)
    given |= {"checkpoint": None, "max_iter": min(settings["max_iter"], _STEPS)}
    for left in reversed(range(_ROUNDS)):
        if fit.course.interrupted:
            break
        if settings["encoder"] and not left:
            given = settings.given | {"checkpoint": None}
        values = found.within(*found.predicted(fit, settings["scoring"])).ppf(
            generator.random(len(found.low))
        )
        more = train(schema, replace(settings, given=given), found.holding(values), fit.guide)
        fit = replace(more, course=fit.course.followed_by(more.course))
    kept = settings.given | {"encoder": fit.settings["encoder"]}
    return _placed(replace(fit, settings=replace(settings, given=kept)), table)


def _placed(fit: Fit, table: Table) -> Fit:
    """With the rows where ``transform`` puts them, and not where the last draws did."""
    table = settled(fit, table, fit.settings["scoring"])[0]
    moments = np.stack(fit.embedder().over(table))
    factors = fit.factor_moments(table, moments[0])
    return replace(fit, posterior=replace(fit.posterior, moments=moments, factor_moments=factors))
