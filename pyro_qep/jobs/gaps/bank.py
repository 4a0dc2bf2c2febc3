"""What hiding known cells shows that the model's law for gaps lacks: donors, and a trend."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...data.canonical import without_copies
from ...data.table import Table
from ...fit import Fit
from ...fit.fit import KEPT_CELLS
from ...fit.law import Law, modelled
from .donors import Donors, best_share, best_share_of_chances, trend

MOST_COLUMNS = 32
MOST_DONORS = 2000
FEWEST_DONORS = 50
_FOLDS = 8  # of the columns, one of which is hidden at a time
_TRIED_ROWS = 640  # in all folds together
_TRIED_DRAWS = 12


class Gift(NamedTuple):
    """What the bank adds to the n gaps of one column."""

    cells: tuple[np.ndarray, int]
    donors: Donors
    weights: sparse.csr_array  # [n, donors]
    share: np.ndarray  # [n], of the donors in the mixture
    shifts: np.ndarray  # [2, n]: the trend for one best value, and for draws
    doubt: np.ndarray  # [n, P]: times a standard normal, the trend's error


class Bank:
    """Each column's donors and trend, found when first needed."""

    def __init__(self, fit: Fit, table: Table) -> None:
        index = np.random.default_rng(0).permutation(without_copies(table)[0])[:MOST_DONORS]
        some = table.subset(index)
        self.fit = fit
        self.table = replace(some, source=some.cells.astype(float), gaps=None)
        self.folds = np.arange(table.n_columns) % _FOLDS
        self.continuous = np.setdiff1d(range(table.n_columns), fit.schema.columns.raw).tolist()
        self._trials: dict[int, tuple[np.ndarray, Table, Law]] = {}
        self._columns: dict[int, tuple[Donors, float, np.ndarray]] = {}

    @cached_property
    def _mean(self) -> np.ndarray:
        return modelled(self.fit, self.table).mean

    def gifts(self, table: Table, law: Law, columns: list[int]) -> Iterator[Gift]:
        """For those of the columns that have gaps, and enough donors."""
        gaps = np.isnan(table.cells)
        for j in columns:
            rows = np.flatnonzero(gaps[:, j])
            if not len(rows) or np.isfinite(self.table.source[:, j]).sum() < FEWEST_DONORS:
                continue
            if j not in self._columns:
                self._columns[j] = self._tried(j)
            donors, share, slopes = self._columns[j]
            given, filled = self._others(table.subset(rows), law.mean[rows], j)
            terms = donors.terms(filled)
            scales = law.std[rows, j], self.fit.schema.units[j]
            length = np.linalg.norm(terms, axis=1)  # A trend's doubt has the trend's own limit.
            yield Gift(
                (rows, j),
                donors,
                donors.weights(given, filled),
                share * donors.reach(filled),
                _shift(slopes @ terms.T, *scales),
                terms * (_shift(length, *scales) / length)[:, None],
            )

    def _others(self, table: Table, mean: np.ndarray, j: int) -> list[np.ndarray]:
        """Each row's other cells and covariates, with its gaps and with ``mean`` in them."""
        given = table.cells
        schema = self.fit.schema
        side = table.side.get("covariates", given[:, :0])
        views = given, np.where(np.isnan(given), mean, given)
        return [np.c_[np.delete((v - schema.center) / schema.units, j, 1), side] for v in views]

    def _trial(self, fold: int) -> tuple[np.ndarray, Table, Law]:
        """Some rows, their table with a fold of the columns hidden, and the model's law for it."""
        if fold not in self._trials:
            known = ~np.isnan(self.table.source[:, self.folds == fold]).all(1)
            rows = np.flatnonzero(known)[: _TRIED_ROWS // (self.folds.max() + 1)]
            table = self.table.subset(rows)
            table.source[:, self.folds == fold] = np.nan
            self._trials[fold] = rows, table, modelled(self.fit, table, _TRIED_DRAWS)
        return self._trials[fold]

    def _tried(self, j: int) -> tuple[Donors, float, np.ndarray]:
        """A column's donors, their share, and the slopes of the model's errors on their terms."""
        values = self.table.source[:, j]
        leveled = j in self.fit.schema.columns.with_levels
        donors = Donors(values, *self._others(self.table, self._mean, j), leveled=leveled)
        rows, table, law = self._trial(self.folds[j])
        tried = ~np.isnan(values[rows])
        truth = values[rows][tried]
        given, filled = (view[tried] for view in self._others(table, law.mean, j))
        weights = donors.weights(given, filled, rows[tried])
        terms = donors.terms(filled)
        if leveled:
            theirs = donors.chances(weights, law.chances.shape[-1])
            share = best_share_of_chances(truth, law.chances[tried, j], theirs)
            return donors, share, np.zeros((2, terms.shape[1]))
        spread = law.std[tried, j]
        slopes = trend(terms, (truth - law.mean[tried, j]) / np.where(spread > 0, spread, 1))
        draws = law.draws[:, tried]
        draws[..., j] += _shift(terms @ slopes[1], spread, self.fit.schema.units[j])
        ours = self.fit.limits.possible(draws)[..., j]
        generator = np.random.default_rng(j)
        theirs = donors.quantiles(weights, generator.random(ours.shape), generator)
        return donors, best_share(truth, ours, theirs), slopes


def _shift(error: np.ndarray, std: np.ndarray, unit: float) -> np.ndarray:
    """From spreads to data units. A square runs away, so three spreads or deviations are most."""
    return error.clip(-3, 3) * np.minimum(std, unit)


def _of_training(fit: Fit) -> Bank:
    assert fit.training is not None
    return Bank(fit, fit.training)


def bank_for(fit: Fit, table: Table) -> Bank | None:
    """That of the training table or, for a model that was saved without it, of ``table``."""
    model = fit.model
    narrow = 1 < model.n_columns <= MOST_COLUMNS
    if not (model.rowwise and narrow and model.n_rows * model.n_columns <= KEPT_CELLS):
        return None
    return Bank(fit, table) if fit.training is None else fit.derived(_of_training)
