"""The law of a table's gaps: the model's, mixed with donors, and within the columns' limits."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..data.table import Table, read
from ..inference.rows import predict
from . import options
from .donors import Donors, best_share, trend
from .fit import Fit

MOST_COLUMNS, FEWEST_DONORS, MOST_DONORS = 32, 50, 2000
_TRIED_ROWS, _FOLDS, _TRIED_DRAWS = 640, 8, 12
_RANKED = 8  # tables, at least, among which a draw is ranked


def modelled(fit: Fit, table: Table, scoring: str, n_draws: int = 0, seed: Any = 0) -> list[Any]:
    """The model's own means and spreads, [n, D], and draws, [K, n, D], in the data's units."""
    if not np.isnan(given := read(table.source, slice(None)).astype(float)).any():
        return [given, 0 * given, np.tile(given, (n_draws, 1, 1))]
    generator, shared = fit.generator(seed), fit.schema.limits is not None
    mappings = [predict.mappings(fit.model, generator) if shared else {} for _ in range(n_draws)]

    def task(embedder: Any, rows: Any, integral: Any) -> list[torch.Tensor]:
        block = embedder, rows, integral
        draws = (predict.completion(*block, generator, drawn) for drawn in mappings)
        return [*predict.cells(*block), *draws]

    mean, std, *draws = fit.at_gaps(table, task, scoring)
    unscaled = fit.schema.unscaled
    return [unscaled(mean), std * table.scale, unscaled(np.reshape(draws, (-1, *mean.shape)))]


class Bank:
    """What hiding known training cells shows of each column, found when first needed."""

    def __init__(self, fit: Fit, training: Table) -> None:
        index = np.random.default_rng(0).permutation(len(training))[:MOST_DONORS]
        self.fit, self.table = fit, replace(training.subset(index), gaps=None)
        self.folds = np.arange(training.n_columns) % _FOLDS
        self.mean = modelled(fit, self.table, fit.settings["scoring"])[0]
        self._trials: dict[int, list[Any]] = {}
        self._columns: dict[int, tuple[Donors, float, np.ndarray]] = {}

    def others(self, table: Table, mean: np.ndarray, j: int) -> list[np.ndarray]:
        """Each row's other cells and covariates, with its gaps and with ``mean`` in them."""
        given, schema = read(table.source, slice(None)), self.fit.schema
        side = table.side.get("covariates", given[:, :0])
        views = given, np.where(np.isnan(given), mean, given)
        return [np.c_[np.delete((v - schema.center) / schema.units, j, 1), side] for v in views]

    def _trial(self, fold: int) -> list[Any]:
        """Some rows, their table with a fold of the columns hidden, and the model's law for it."""
        if fold not in self._trials:
            known = ~np.isnan(self.table.source[:, self.folds == fold]).all(1)
            rows = np.flatnonzero(known)[: _TRIED_ROWS // (self.folds.max() + 1)]
            (table := self.table.subset(rows)).source[:, self.folds == fold] = np.nan
            law = modelled(self.fit, table, self.fit.settings["scoring"], _TRIED_DRAWS)
            self._trials[fold] = [rows, table, *law]
        return self._trials[fold]

    def column(self, j: int) -> tuple[Donors, float, np.ndarray]:
        """Its donors, their share, and the trend of the model's errors in ``Donors.terms``."""
        if j not in self._columns:
            values, generator = self.table.source[:, j], np.random.default_rng(j)
            donors = Donors(values, *self.others(self.table, self.mean, j))
            rows, table, mean, std, draws = self._trial(self.folds[j])
            truth = values[rows][tried := ~np.isnan(values[rows])]
            given, filled = (view[tried] for view in self.others(table, mean, j))
            terms, spread = donors.terms(filled), std[tried, j]
            slopes = trend(terms, (truth - mean[tried, j]) / np.where(spread > 0, spread, 1))
            draws[:, tried, j] += _shift(terms @ slopes, spread, self.fit.schema.units[j])
            ours = self.fit.schema.possible(draws)[:, tried, j]
            weights = donors.weights(given, filled, rows[tried])
            theirs = donors.quantiles(weights, generator.random(ours.shape), generator)
            self._columns[j] = donors, best_share(truth, ours, theirs), slopes
        return self._columns[j]


def _shift(error: np.ndarray, std: np.ndarray, unit: float) -> np.ndarray:
    """From spreads to the data's units. A square runs away, so one spread or deviation is most."""
    return error.clip(-1, 1) * np.minimum(std, unit)


def _has_donors(fit: Fit) -> bool:
    model, known = fit.model, fit.training is not None and fit.schema.limits is not None
    return (
        known and model.stock and model.latents.independent and 1 < model.n_columns <= MOST_COLUMNS
    )


def _donated(
    fit: Fit, table: Table, mean: np.ndarray, std: np.ndarray
) -> Iterator[tuple[Any, ...]]:
    """For each column with donors: its gaps, the donors, and for each gap their weights and share,
    its regression terms, and the model's likely error.
    """
    if (training := fit.training) is None or not _has_donors(fit):
        return
    gaps = np.isnan(read(table.source, slice(None)))
    enough = (~np.isnan(training.source)).mean(0) * min(len(training), MOST_DONORS) >= FEWEST_DONORS
    for j in np.setdiff1d(np.flatnonzero(gaps.any(0) & enough), fit.schema.columns.raw):
        bank = fit.memo["bank"] = fit.memo.get("bank") or Bank(fit, training)
        (donors, share, slopes), rows = bank.column(j), np.flatnonzero(gaps[:, j])
        given, filled = bank.others(table.subset(rows), mean[rows], j)
        weights, shares = donors.weights(given, filled), share * donors.reach(filled)
        terms = donors.terms(filled)
        shift = _shift(terms @ slopes, std[rows, j], fit.schema.units[j])
        yield (rows, j), donors, weights, shares, terms, shift


def moments(fit: Fit, table: Table, scoring: str) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of each gap, [n, D]."""
    first, std, _ = modelled(fit, table, scoring)
    mean = first.copy()
    for cells, donors, weights, share, doubt, shift in _donated(fit, table, first, std):
        mean[cells] = first[cells] + shift
        mean[cells[0]] = fit.schema.inside(mean[cells[0]])
        unit = table.scale[cells[1]]
        values = (donors.values - donors.values[0]) / unit
        theirs, ours = weights @ values, (mean[cells] - donors.values[0]) / unit
        variance = (1 - share) * (std[cells] / unit) ** 2 * (1 + (doubt**2).sum(1))
        variance += share * (weights @ values**2 - theirs**2 + (1 - share) * (theirs - ours) ** 2)
        mean[cells] += share * (theirs - ours) * unit
        std[cells] = np.sqrt(variance.clip(0)) * unit
    return fit.schema.inside(mean), std


def draws(fit: Fit, table: Table, scoring: str, n_draws: int, seed: Any) -> np.ndarray:
    """[K, n, D]. A donor takes the rank of the model's draw, so a row's gaps still go together."""
    count = max(n_draws, _RANKED) if _has_donors(fit) else n_draws
    mean, std, found = modelled(fit, table, scoring, count, seed)
    generator = np.random.default_rng([options.seed_of(seed), 1])
    choices = generator.random(found.shape[:2])
    for (rows, j), donors, weights, share, doubt, shift in _donated(fit, table, mean, std):
        errors = (found[:, rows, j] - mean[rows, j]) / np.where(std[rows, j] > 0, std[rows, j], 1)
        ranks = errors.ravel().argsort().argsort().reshape(errors.shape)
        levels = (ranks + generator.random(ranks.shape)) / ranks.size
        freedom = len(donors.values)
        errors += generator.normal(size=(count, doubt.shape[1])) @ doubt.T
        errors *= np.sqrt(freedom / generator.chisquare(freedom, (count, 1)))
        ours = mean[rows, j] + shift + std[rows, j] * errors
        theirs = donors.quantiles(weights, levels, generator)
        found[:, rows, j] = np.where(choices[:, rows] < share, theirs, ours)
    return fit.schema.possible(found[:n_draws])
