"""The model's own law for gaps, and what hiding known training cells shows that it lacks."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ..data.table import Table, read
from ..inference.rows import predict
from .donors import Donors, best_share, best_share_of_chances, trend
from .fit import Fit

MOST_DONORS = 2000
_TRIED_ROWS, _FOLDS, _TRIED_DRAWS = 640, 8, 12


class Law(NamedTuple):
    """In the data's units. It means something only in the gaps."""

    mean: np.ndarray  # [n, D]
    std: np.ndarray  # [n, D]
    chances: np.ndarray  # [n, D, most levels]
    draws: np.ndarray  # [K, n, D]


def modelled(fit: Fit, table: Table, scoring: str, n_draws: int = 0, seed: Any = 0) -> Law:
    if not np.isnan(given := read(table.source, slice(None)).astype(float)).any():
        most = max((len(kind.levels or ()) for kind in fit.schema.columns.kinds), default=0)
        chances = np.zeros((*given.shape, most))
        return Law(given, 0 * given, chances, np.tile(given, (n_draws, 1, 1)))
    generator, shared = fit.generator(seed), fit.schema.limits is not None
    mappings = [predict.mappings(fit.model, generator) if shared else {} for _ in range(n_draws)]

    def task(embedder: Any, rows: Any, integral: Any) -> list[torch.Tensor]:
        block = embedder, rows, integral
        draws = (predict.completion(*block, generator, drawn) for drawn in mappings)
        return [*predict.cells(*block), *predict.chances(*block), *draws]

    mean, std, chances, *draws = fit.at_gaps(table, task, scoring)
    unscaled, stacked = fit.schema.unscaled, np.reshape(draws, (-1, *mean.shape))
    return Law(unscaled(mean), std * table.scale, chances, unscaled(stacked))


class Bank:
    """Each column's donors and trend, found when first needed."""

    def __init__(self, fit: Fit, training: Table) -> None:
        index = np.random.default_rng(0).permutation(len(training))[:MOST_DONORS]
        self.fit, self.table = fit, replace(training.subset(index), gaps=None)
        self.folds = np.arange(training.n_columns) % _FOLDS
        self.mean = modelled(fit, self.table, fit.settings["scoring"]).mean
        self._trials: dict[int, tuple[np.ndarray, Table, Law]] = {}
        self._columns: dict[int, tuple[Donors, float, Any]] = {}

    def others(self, table: Table, mean: np.ndarray, j: int) -> list[np.ndarray]:
        """Each row's other cells and covariates, with its gaps and with ``mean`` in them."""
        given, schema = read(table.source, slice(None)), self.fit.schema
        side = table.side.get("covariates", given[:, :0])
        views = given, np.where(np.isnan(given), mean, given)
        return [np.c_[np.delete((v - schema.center) / schema.units, j, 1), side] for v in views]

    def _trial(self, fold: int) -> tuple[np.ndarray, Table, Law]:
        """Some rows, their table with a fold of the columns hidden, and the model's law for it."""
        if fold not in self._trials:
            known = ~np.isnan(self.table.source[:, self.folds == fold]).all(1)
            rows = np.flatnonzero(known)[: _TRIED_ROWS // (self.folds.max() + 1)]
            (table := self.table.subset(rows)).source[:, self.folds == fold] = np.nan
            law = modelled(self.fit, table, self.fit.settings["scoring"], _TRIED_DRAWS)
            self._trials[fold] = rows, table, law
        return self._trials[fold]

    def column(self, j: int) -> tuple[Donors, float, Any]:
        """Its donors, their share, and the trend of the model's errors in ``Donors.terms``.

        A column of levels has no trend.
        """
        if j not in self._columns:
            self._columns[j] = self._tried(j)
        return self._columns[j]

    def _tried(self, j: int) -> tuple[Donors, float, Any]:
        values, generator = self.table.source[:, j], np.random.default_rng(j)
        leveled = j in self.fit.schema.columns.with_levels
        donors = Donors(values, *self.others(self.table, self.mean, j), leveled=leveled)
        rows, table, (mean, std, chances, draws) = self._trial(self.folds[j])
        truth = values[rows][tried := ~np.isnan(values[rows])]
        given, filled = (view[tried] for view in self.others(table, mean, j))
        weights = donors.weights(given, filled, rows[tried])
        if leveled:
            theirs = donors.chances(weights, chances.shape[-1])
            return donors, best_share_of_chances(truth, chances[tried, j], theirs), None
        terms, spread = donors.terms(filled), std[tried, j]
        slopes = trend(terms, (truth - mean[tried, j]) / np.where(spread > 0, spread, 1))
        draws[:, tried, j] += shift(terms @ slopes[1], spread, self.fit.schema.units[j])
        ours = self.fit.schema.possible(draws)[:, tried, j]
        theirs = donors.quantiles(weights, generator.random(ours.shape), generator)
        return donors, best_share(truth, ours, theirs), slopes


def shift(error: np.ndarray, std: np.ndarray, unit: float) -> np.ndarray:
    """From spreads to data units. A square runs away, so three spreads or deviations are most."""
    return error.clip(-3, 3) * np.minimum(std, unit)
