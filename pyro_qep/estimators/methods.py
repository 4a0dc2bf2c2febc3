"""What a fitted QEP-LVM does with rows."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

from ..data.arrays import to_numpy
from ..data.frames import aligned
from ..data.side import outside_inference_mode, with_side
from ..data.table import read
from ..inference.rows import predict
from . import censoring, draws, gaps, inputs, options
from .fitted import Fitted


class Methods(TransformerMixin, Fitted):
    @with_side
    def transform(self, X: Any, return_std: bool = False, **side: Any) -> Any:
        """Embed rows in the coordinates of ``embedding_``; with ``return_std``, also spreads."""
        mean, std = self._fit.embed(self._table(X, **side))
        return (mean, std) if return_std else mean

    @with_side
    def score_samples(self, X: Any, **side: Any) -> np.ndarray:
        """Each row's log density, in nats, in the data's own units: a lower bound in expectation.

        It is taken on fixed draws; see the option ``scoring``. The joint coupling has no density
        for one row: there it is an approximation, the gain in the table's bound from the row.
        With ``time``, a row has its share of its sequence's bound.
        """
        return censoring.scores(self._fit, self._given(X, **side), self.scoring)

    @with_side
    def score(self, X: Any, y: Any = None, **side: Any) -> float:
        """The mean of ``score_samples``."""
        return float(self.score_samples(X, **side).mean())

    @with_side
    def impute(self, X: Any, return_std: bool = False, **side: Any) -> Any:
        """X with its gaps filled; with ``return_std``, also spreads, which are 0 where observed.

        A data frame comes back as one of the fitted columns, with their types. A gap or censored
        cell gets its mean, which is rounded for a count or an integer type, or its likeliest level.
        """
        filled, std = self._imputed(X, side)
        return (filled, inputs.like(self, X, std)) if return_std else filled

    @outside_inference_mode
    def _imputed(self, X: Any, side: dict[str, Any], possible: bool = False) -> tuple[Any, Any]:
        fit, schema = self._fit, self._fit.schema
        table, cells, law = censoring.settled(fit, given := self._given(X, **side), self.scoring)
        mean, std, _ = gaps.moments(fit, schema.tamed(table), self.scoring)
        mean, unknown = schema.possible(mean) if possible else mean, censoring.unknown(given)
        if law is not None:
            mean[cells], std[cells] = table.source[cells], np.nan_to_num(law.std())
        return schema.filled(X, unknown, table, mean), np.where(unknown, std, 0)

    @with_side
    def impute_proba(self, X: Any, **side: Any) -> dict[Any, pd.DataFrame]:
        """For each column of levels, each row's probability of each; 1 for an observed level."""
        schema, found = self._fit.schema, {}
        table = schema.tamed(self._table(X, **side))
        if not schema.columns.with_levels:
            raise ValueError("the model has no column of levels: see the option likelihood")
        chances = gaps.moments(self._fit, table, self.scoring)[2]
        codes, index = (
            read(table.source, slice(None)),
            X.index if isinstance(X, pd.DataFrame) else None,
        )
        for j, name in enumerate(self.likelihood_):
            if levels := schema.columns.kinds[j].levels:
                own, given = chances[:, j, : len(levels)], codes[:, [j]]
                own = np.where(np.isnan(given), own, given == np.arange(len(levels)))
                found[name] = pd.DataFrame(own, index, list(levels))
        return found

    @with_side
    def sample_imputations(
        self, X: Any, n_draws: int = 5, random_state: Any = None, **side: Any
    ) -> list[Any]:
        """Completed copies of X, for multiple imputation: each row's gaps are drawn together."""
        options.check_count(n_draws, "n_draws")
        fit, schema, given = self._fit, self._fit.schema, self._given(X, **side)
        table, cells, law = censoring.settled(fit, given, self.scoring)
        found = gaps.draws(fit, schema.tamed(table), self.scoring, n_draws, random_state)
        if law is not None:
            found[:, *cells] = censoring.draws(schema, given, law, n_draws, random_state)
        return [schema.filled(X, censoring.unknown(given), table, one) for one in found]

    @with_side
    def outlier_scores(self, X: Any, **side: Any) -> tuple[np.ndarray, np.ndarray]:
        """How much the model distrusts each row, [N], and each cell, [N, D].

        A cell's score is its distance from the fit in typical deviations, and NaN if it is
        missing. A row's is the root mean square of its cells'. Ordinary scores are about 1.
        """
        table = self._table(X, **side)
        (cells,) = self._fit.embedder().over(table, lambda *b: [predict.surprise(*b)])
        count = np.maximum((~np.isnan(cells)).sum(1), 1)
        return np.sqrt(np.nansum(cells**2, axis=1) / count), cells

    @outside_inference_mode
    def inverse_transform(self, X: Any, return_std: bool = False, *, covariates: Any = None) -> Any:
        """Decode coordinates like ``embedding_``'s. Axes left off the end are taken as 0.

        The spread is that of the mapping at these points, without the noise. Without
        ``covariates``, they are those of the average training row.
        """
        check_is_fitted(self)
        points = check_array(to_numpy(X), dtype=float)
        if points.shape[1] > len(self.axis_order_):
            raise ValueError(f"X has {points.shape[1]} axes and the model {len(self.axis_order_)}")
        points = np.pad(points, ((0, 0), (0, len(self.axis_order_) - points.shape[1])))
        side = self._fit.schema.side.for_decoding(len(points), aligned(covariates, X, "covariates"))
        mean, std = self._fit.decoded_rows(*self._fit.unembedded(points), **side)
        return (mean, std) if return_std else mean

    @outside_inference_mode
    @torch.no_grad()
    def sample(self, n_samples: int = 1, random_state: Any = None, *, noise: bool = True) -> Any:
        """Draw new rows, with latents from the prior. ``noise=False`` gives their decoded means."""
        options.check_count(n_samples, "n_samples")
        generator = self._fit.generator(random_state)
        X = self._fit.embedder().prior.sample(n_samples, generator)
        if not noise:
            return self._fit.decoded_rows(X)[0]
        rows = predict.generate(self.model_, X, generator)
        schema = self._fit.schema
        return schema.decode(schema.possible(schema.unscaled(rows.cpu().numpy())))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        inputs.check_features(self, input_features)
        return np.array([f"z{i + 1}" for i in range(len(self.axis_order_))], dtype=object)

    @with_side
    def to_arviz(
        self, X: Any = None, *, num_samples: int = 500, random_state: Any = None, **side: Any
    ) -> Any:
        """Independent draws from the fitted guide as ArviZ data, for the training rows or for X."""
        return draws.svi_to_arviz(self, X, num_samples, random_state, side)
