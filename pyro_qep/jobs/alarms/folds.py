"""The detector's models, each fitted without a third of the rows, and what they make of rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch

from ...data.rows import Rows
from ...data.table import Table, column_ranges, read
from ...fit import Fit, Schema, Settings, options, train
from ...progress import progress
from .patches import Patches, spreads

FOLDS, _BLOCKS = 3, 9
NEW_LEVEL = np.inf  # its code in a table
_MOST_PATCHES = 1000


def deal(time: np.ndarray) -> np.ndarray:
    """Each row's fold. Blocks of neighbours in time go to the folds in turn."""
    place = time.argsort(kind="stable").argsort()
    return place * min(_BLOCKS, len(time)) // len(time) % FOLDS


def _keys(table: Table) -> np.ndarray:
    """A hash of each row, with its side information."""
    cells = np.column_stack([read(table.source, slice(None)), *table.side.values()]).astype(float)
    cells = np.nan_to_num(cells + 0, nan=np.inf)  # One pattern of bits for each zero and each gap
    return pd.util.hash_pandas_object(pd.DataFrame(cells), index=False).to_numpy()


def _taught(keys: np.ndarray, kept: np.ndarray, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """The rows that one model learns from, shuffled by their keys, and how many each stands for.

    Copies would draw a density into a spike. Among counts and levels alone, they are the data.
    """
    (index,) = kept.nonzero()
    if len(schema.columns.raw) == len(schema.scale):
        return index[keys[index].argsort()], np.ones(len(index))
    _, first, copies = np.unique(keys[index], return_index=True, return_counts=True)
    return index[first], copies.astype(float)


@dataclass
class Folds:
    models: list[Fit]
    keys: np.ndarray  # [N], of the training rows
    fold: np.ndarray  # [N], the model that did not see each
    held_out: np.ndarray  # [N], its log density under that model
    low: np.ndarray  # [folds, D], the least and greatest values that each model saw
    high: np.ndarray

    @classmethod
    def fit(cls, schema: Schema, settings: Settings, table: Table, time: np.ndarray) -> Self:
        keys, fold, models, ranges = _keys(table), deal(time), [], []
        seed = options.seed_of(settings["random_state"])
        for k in progress(settings["verbose"], range(FOLDS), "fitting"):
            part = table.subset(_taught(keys, fold != k, schema)[0])
            fit = train(schema, settings.changed(random_state=seed + k, verbose=False), part)
            if fit.course.interrupted:
                raise KeyboardInterrupt
            models.append(replace(fit, training=None))
            ranges.append(column_ranges(part.source))
        found = cls(models, keys, fold, np.zeros(len(table)), *np.stack(ranges, 1))
        found.held_out = found._log_densities(table, fold == np.arange(FOLDS)[:, None])
        return found

    @cached_property
    def _patches(self) -> list[Patches]:
        found, varies = [], torch.tensor(self.low < self.high)
        for k, fit in enumerate(self.models):
            copies = _taught(self.keys, self.fold != k, fit.schema)[1]
            parts = *fit.posterior.moments, copies
            mean, std, weights = (torch.tensor(part[:_MOST_PATCHES]) for part in parts)
            trils = spreads(mean, std, fit.model.lengthscale)
            found.append(Patches(fit.model, mean, trils, weights, varies[k]))
        return found

    @cached_property
    def _usual(self) -> np.ndarray:
        return np.array([np.median(self.held_out[self.fold == k]) for k in range(FOLDS)])

    @cached_property
    def calibration(self) -> np.ndarray:
        """The training rows' scores, from the worst."""
        return np.sort(self.held_out - self._usual[self.fold]).round(6)

    @cached_property
    def _known(self) -> pd.Series:
        known = pd.Series(self.fold, self.keys)
        return known[~known.index.duplicated()]

    def _judges(self, table: Table) -> np.ndarray:
        """[folds, n]: all the models for a new row, and for a training row the one without it."""
        own = self._known.reindex(_keys(table)).to_numpy()
        return np.isnan(own) | (own == np.arange(FOLDS)[:, None])

    def _rows(self, table: Table, k: int) -> tuple[Rows, np.ndarray]:
        """Model k's rows, less their new levels and changed constants, and those cells' surprise.

        That is the root of N: the one such cell among N would stand so many deviations out.
        """
        values, fit = read(table.source, slice(None)), self.models[k]
        changed = (self.low[k] == self.high[k]) & (np.abs(values - self.low[k]) > 0)
        novel = changed | (values == NEW_LEVEL)
        plain = Table(
            np.where(novel, np.nan, values), fit.schema.center, fit.schema.scale, table.side
        )
        return plain.rows(slice(None), fit.model.origin.double()), novel * len(self.fold) ** 0.5

    def _log_densities(self, table: Table, judges: np.ndarray) -> np.ndarray:
        """Each row's mean over its judges."""
        found = np.zeros(judges.shape)
        for k in np.flatnonzero(judges.any(1)).tolist():
            rows, novel = self._rows(table.subset(np.flatnonzero(judges[k])), k)
            extra = torch.from_numpy(np.square(novel).sum(1))
            found[k, judges[k]] = self._patches[k].scores(rows, extra).numpy()
        return found.sum(0) / judges.sum(0)

    def scores(self, table: Table) -> np.ndarray:
        """Rounded, so that a row at the threshold stays there in any company."""
        judges = self._judges(table)
        return (self._log_densities(table, judges) - self._usual @ judges / judges.sum(0)).round(6)

    def _cells(self, table: Table, k: int) -> list[np.ndarray]:
        rows, novel = self._rows(table, k)
        sizes, guesses = self._patches[k].cells(rows).numpy()
        guesses = self.models[k].schema.unscaled(guesses)
        return [sizes + novel, np.where(self.low[k] == self.high[k], self.low[k], guesses)]

    def cells(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's signed surprise, and its expected value in the data's units."""
        sizes, guesses = np.stack([self._cells(table, k) for k in range(FOLDS)], 1)
        judges = self._judges(table)[..., None]
        expected = np.nanmedian(np.where(judges, guesses, np.nan), 0)
        errors = read(table.source, slice(None)) - expected
        surprise = np.copysign(sizes.mean(0, where=judges), errors)
        return np.where(np.isnan(errors) | np.isnan(self.low).all(0), np.nan, surprise), expected
