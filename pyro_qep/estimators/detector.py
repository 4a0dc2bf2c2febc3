"""Alarms at a known rate, and the cells that are to blame."""

import math
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.validation import check_is_fitted

from ..data import by_row
from ..data.arrays import to_table
from ..data.frames import by_name
from ..data.side import outside_inference_mode, with_side
from ..data.table import Table
from ..files import PathLike, read_archive, write_archive
from . import advice, inputs, storage, training
from .fit import Fit
from .folds import FOLDS, NEW_LEVEL, Folds
from .lvm import QEPLVM

_FIXED: dict[str, Any] = {"init": "pca", "latent_prior": "standard", "noise_axes": False}
_ARRAYS = "keys", "fold", "held_out", "low", "high"


def _for_the_models(side: dict[str, Any]) -> dict[str, Any]:
    given = {name: part for name, part in side.items() if part is not None and name != "time"}
    if others := given.keys() - {"covariates", "exposure"}:
        raise ValueError(f"QEPOutlierDetector cannot go with {min(others)}")
    return given


class QEPOutlierDetector(OutlierMixin, BaseEstimator):
    """Flag the rows whose density is lower than that of all but a known share of normal rows.

    Three QEP-LVMs each leave out a third of the training rows, in blocks of neighbours. The scores
    of the rows left out set the threshold. A new row is judged by all three models, and a training
    row by the one that did not see it, so the training rows may hold outliers themselves.

    :param false_alarm_rate: the share of normal rows to flag. It can be changed after the fit.

    The other options are those of ``QEPLVM``. Of its side information, the detector takes
    ``covariates`` and ``exposure``, and ``time``, which only puts the training rows in order.
    """

    coupling = "row"

    def __init__(
        self,
        false_alarm_rate: float = 0.01,
        *,
        n_components: int = 10,
        q: float | str = "learn",
        noise: str = "auto",
        likelihood: Any = "continuous",
        standardize: str = "auto",
        n_inducing: int = 50,
        max_iter: int = 200,
        random_state: Any = None,
        verbose: bool = True,
    ) -> None:
        self.false_alarm_rate, self.n_components, self.q = false_alarm_rate, n_components, q
        self.noise, self.likelihood, self.standardize = noise, likelihood, standardize
        self.n_inducing, self.max_iter = n_inducing, max_iter
        self.random_state, self.verbose = random_state, verbose

    def __sklearn_tags__(self) -> Any:
        return inputs.tagged(super().__sklearn_tags__(), self)

    def _rank(self, n_rows: int) -> int:
        """The place of the threshold among that many held-out scores, from the worst."""
        rate = self.false_alarm_rate
        if not isinstance(rate, Real) or not 0 < float(rate) < 1:
            raise ValueError(f"false_alarm_rate must lie between 0 and 1, not {rate!r}")
        rank = int((np.arange(1, n_rows + 1) / (n_rows + 1) <= rate).sum())
        if not rank:
            advice.warn(
                f"A false_alarm_rate of {rate:g} needs at least {math.ceil(1 / rate) - 1:,} "
                f"training rows, and there are {n_rows:,}. A row is flagged if it is worse than "
                f"all of them, at a rate of about {1 / (n_rows + 1):.2g}."
            )
        return max(rank, 1)

    @with_side
    def fit(self, X: Any, y: Any = None, **side: Any) -> Self:
        """Learn the usual rows from the table X. A fit that fails leaves the last one in place."""
        given = self.get_params(deep=False) | _FIXED
        del given["false_alarm_rate"]
        schema, settings, table = training.prepare(
            QEPLVM(**given, bounds=None), X, _for_the_models(side)
        )
        if any(kind.name == "own" for kind in schema.columns.kinds):
            raise ValueError("QEPOutlierDetector cannot go with a likelihood of your own")
        if len(table) < FOLDS:
            raise ValueError(f"a detector needs at least {FOLDS} rows, not {len(table)}")
        self._rank(len(table))
        time = by_row.times(side.get("time"), len(table))[0]
        return self._hold(Folds.fit(schema, settings, table, time))

    def _hold(self, folds: Folds) -> Self:
        self._folds, self.n_iter_ = folds, max(lvm.n_iter_ for lvm in folds.models)
        first = folds.models[0]
        self.n_features_in_, self.likelihood_ = first.n_features_in_, first.likelihood_
        self.side_names_ = first.side_names_
        inputs.keep_labels(self, inputs.labels_of(first))
        return self

    @property
    def _fit(self) -> Fit:
        """The first model's, which describes the columns as they all do."""
        check_is_fitted(self)
        return self._folds.models[0]._fit

    def _table(self, X: Any, side: dict[str, Any]) -> Table:
        """A level that the training rows lack is no error here, but a cause for alarm."""
        schema, X, new = self._fit.schema, to_table(X), None
        if schema.columns.with_levels:
            X = by_name(X, inputs.labels_of(self)) if isinstance(X, pd.DataFrame) else X
            X, new = schema.columns.without_new_levels(X)
        source = inputs.check_table(self, X, False, schema.columns)[0]
        source = source if new is None else np.where(new, NEW_LEVEL, source)
        return schema.table(source, **_for_the_models(side))

    @property
    def offset_(self) -> float:
        """The score below which a row is flagged."""
        check_is_fitted(self)
        return float(self._folds.calibration[self._rank(len(self._folds.calibration)) - 1])

    @with_side
    def score_samples(self, X: Any, **side: Any) -> np.ndarray:
        """Each row's log density, in nats, less that of the median normal row. Lower is odder."""
        table = self._table(X, side)
        return self._folds.scores(table)

    @with_side
    def decision_function(self, X: Any, **side: Any) -> np.ndarray:
        """``score_samples`` less ``offset_``: negative for an outlier."""
        return self.score_samples(X, **side) - self.offset_

    @with_side
    def predict(self, X: Any, **side: Any) -> np.ndarray:
        """-1 for an outlier, and 1 for a normal row."""
        return np.where(self.decision_function(X, **side) < 0, -1, 1)

    @with_side
    def fit_predict(self, X: Any, y: Any = None, **side: Any) -> np.ndarray:
        """Flag the oddest share ``false_alarm_rate`` of the table itself."""
        return self.fit(X, **side).predict(X, **side)

    @with_side
    def p_values(self, X: Any, **side: Any) -> np.ndarray:
        """The share of the held-out rows, with the row itself, that score no better than it."""
        scores, held_out = self.score_samples(X, **side), self._folds.calibration
        return (1 + held_out.searchsorted(scores, "right")) / (len(held_out) + 1)

    @with_side
    def explain(self, X: Any, return_expected: bool = False, **side: Any) -> Any:
        """A frame of each cell's signed surprise given the rest of its row; NaN in the gaps.

        It counts standard deviations where that law is normal, and is positive above the expected
        value. ``return_expected`` adds a frame of those values, or of the likeliest levels.
        """
        table = self._table(X := to_table(X), side)
        surprise, expected = self._folds.cells(table)
        index = X.index if isinstance(X, pd.DataFrame) else None
        found = pd.DataFrame(surprise, index, inputs.column_names(self).tolist())
        if not return_expected:
            return found
        return found, self._fit.schema.decode(expected, found).mask(np.isnan(surprise))

    def save(self, path: PathLike) -> None:
        """Write one file, atomically and without pickle. The training table is not part of it."""
        check_is_fitted(self)
        seed, names = self.random_state, getattr(self, "feature_names_in_", None)
        header = {
            "false_alarm_rate": float(self.false_alarm_rate),
            "random_state": int(seed) if isinstance(seed, Integral) else None,
            "verbose": bool(self.verbose),
        }
        arrays = {name: getattr(self._folds, name) for name in _ARRAYS}
        models = [lvm if names is None else lvm._named(names) for lvm in self._folds.models]
        write_archive(path, "QEPOutlierDetector", *storage.with_models((header, arrays), models))

    @classmethod
    @outside_inference_mode
    def load(cls, path: PathLike) -> Self:
        """Read a saved detector."""
        with storage.reading(path):
            header, arrays = packed = read_archive(path, "QEPOutlierDetector")
            models = storage.models_in(packed, QEPLVM, "cpu", {})
            given = models[0].get_params(deep=False) | header
            found = cls(**{name: given[name] for name in cls._get_param_names()})
            return found._hold(Folds(models, **{name: arrays[name] for name in _ARRAYS}))
