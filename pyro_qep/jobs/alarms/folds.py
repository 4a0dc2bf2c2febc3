"""The detector's models, each fitted without a third of the rows, and what they make of rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from ...data.rows import Rows
from ...data.table import Table, column_ranges
from ...fit import Fit, Schema, Settings, train
from ...kinds import Ranges
from .columns import tolerance
from .cover import MOST_ROWS, Cover
from .patches import Patches
from .threshold import Threshold

NEW_LEVEL = np.inf  # its code in a table
_FEWEST_INDUCING = 8


@dataclass(frozen=True)
class Fold:
    fit: Fit
    cover: Cover
    constant: np.ndarray  # [D]: the value of a column that never changed, or NaN
    unused: np.ndarray  # [D], a mask of the columns of which it knows nothing
    novelty: float  # the surprise of a new level or a changed constant
    usual: float = 0.0  # the log density that scores 0

    @classmethod
    def train(
        cls,
        schema: Schema,
        settings: Settings,
        table: Table,
        copies: np.ndarray,
        left_out: np.ndarray,
        n_rows: int,
    ) -> Self:
        """The novelty is the root of ``n_rows``: one cell among so many stands that far out."""
        # With an inducing input for each row, the mapping would hold the rows themselves.
        most = min(settings.n_inducing, max(len(table) // 2, _FEWEST_INDUCING))
        fit = train(schema, replace(settings, n_inducing=most), table)
        if fit.course.interrupted:
            raise KeyboardInterrupt
        some = slice(MOST_ROWS)
        rows = replace(table, scale=fit.schema.scale).rows(some, fit.model.origin.double())
        low, high = column_ranges(table.source)
        unused = left_out | ((~np.isnan(table.cells)).sum(0) < 2)
        constant = np.where((low == high) & ~unused, low, np.nan)
        cover = Cover.of(fit, rows, copies[some])
        return cls(replace(fit, training=None), cover, constant, unused, n_rows**0.5)

    def without_rows(self) -> Self:
        """With its groups in place of its rows' latents, and without the columns' extremes."""
        fit = self.fit
        posterior = replace(fit.posterior, anchors=self.cover.latents[0], warp=None)
        unknown = np.full(len(self.unused), np.nan)
        schema = replace(fit.schema, ranges=Ranges(unknown, unknown, unknown > 0, unknown > 0))
        return replace(self, fit=replace(fit, schema=schema, posterior=posterior).of_anchors())

    def _patches(self, cover: Cover) -> Patches:
        return Patches(self.fit.model, cover, torch.tensor(np.isnan(self.constant) & ~self.unused))

    @cached_property
    def _for_rows(self) -> Patches:
        return self._patches(self.cover)

    @cached_property
    def _for_cells(self) -> Patches:
        return self._patches(self.cover.plain())

    def _rows(self, table: Table) -> tuple[Rows, np.ndarray]:
        """The rows less their new levels and changed constants, and those cells' surprise."""
        schema = self.fit.schema
        values = np.where(self.unused, np.nan, table.cells.astype(float))
        changed = np.abs(values - self.constant) > tolerance(self.constant, schema.scale)
        novel = changed | (values == NEW_LEVEL)
        plain = Table(np.where(novel, np.nan, values), schema.center, schema.scale, table.side)
        return plain.rows(slice(None), self.fit.model.origin.double()), novel * self.novelty

    def scores(self, table: Table) -> np.ndarray:
        rows, novel = self._rows(table)
        extra = torch.from_numpy(np.square(novel).sum(1))
        return self._for_rows.scores(rows, extra).numpy() - self.usual

    def cells(self, table: Table) -> np.ndarray:
        """The size of each cell's surprise, and its expected value: [2, n, D]."""
        rows, novel = self._rows(table)
        sizes, guesses = self._for_cells.cells(rows).numpy()
        guesses = self.fit.schema.unscaled(guesses)
        guesses = np.where(np.isnan(self.constant), guesses, self.constant)
        return np.where(self.unused, np.nan, [sizes + novel, guesses])


@dataclass(frozen=True)
class Folds:
    each: list[Fold]
    threshold: Threshold
    left_out: np.ndarray  # [D], a mask of the columns that only counted the rows
    held_out: np.ndarray | None = None  # [N], each training row's score by a model without it

    def without_rows(self) -> Self:
        if min(fold.cover.fewest for fold in self.each) < 2:
            raise ValueError(
                "this detector came from a file that has a patch on each training row, and its "
                "threshold holds for those alone. Fit it again, or keep them by data=True."
            )
        return replace(self, each=[fold.without_rows() for fold in self.each], held_out=None)

    def scores(self, table: Table) -> np.ndarray:
        """Rounded, so that a row at the threshold stays there in any company."""
        return np.mean([fold.scores(table) for fold in self.each], 0).round(6)

    def cells(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's signed surprise, and its expected value in the data's units."""
        sizes, guesses = np.ma.masked_invalid(np.stack([f.cells(table) for f in self.each], 1))
        expected = np.ma.median(guesses, 0).filled(np.nan)
        errors = table.cells - expected
        surprise = np.copysign(sizes.mean(0).filled(np.nan), errors)
        return np.where(np.isnan(errors), np.nan, surprise), expected
