"""Alarms at a known rate, and the cells that are to blame."""

from numbers import Integral
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .. import storage
from ..data import by_row
from ..data.arrays import Result, Seed, TableLike, to_table
from ..data.frames import index_of
from ..data.side import outside_inference_mode, with_side
from ..data.table import Table
from ..files import PathLike
from ..fit import Fit, advice, prepare
from ..fit.checking import opened
from ..fit.options import Options
from ..jobs import alarms
from ..kinds import Likelihoods
from .conventions import known_to, name_columns, tagged
from .lvm import QEPLVM

_FIXED: Options = {"init": "pca", "latent_prior": "standard", "noise_axes": False}


def _for_the_models(side: dict[str, object]) -> dict[str, object]:
    given = {name: part for name, part in side.items() if part is not None and name != "time"}
    if others := given.keys() - {"covariates", "exposure"}:
        raise ValueError(f"QEPOutlierDetector cannot go with {min(others)}")
    return given


class QEPOutlierDetector(OutlierMixin, BaseEstimator):
    """Flag the rows whose density is lower than that of all but a known share of normal rows.

    Three QEP-LVMs each leave out a third of the training rows, whose scores set the threshold. New
    rows are judged by all three. To judge the training rows themselves, use ``fit_predict`` and
    ``training_scores_``, in which each meets the model that did not see it.

    :param false_alarm_rate: the share of normal rows to flag. It can be changed after the fit.

    The other options are those of ``QEPLVM``. Of its side information, the detector takes
    ``covariates`` and ``exposure``, and ``time``, which makes the training rows a series.
    """

    def __init__(
        self,
        false_alarm_rate: float = 0.01,
        *,
        n_components: int = 10,
        q: float | str = "learn",
        noise: str = "auto",
        likelihood: Likelihoods = "continuous",
        standardize: str = "auto",
        n_inducing: int = 50,
        max_iter: int = 200,
        random_state: Seed = None,
        verbose: bool = True,
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.n_components = n_components
        self.q = q
        self.noise = noise
        self.likelihood = likelihood
        self.standardize = standardize
        self.n_inducing = n_inducing
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        return tagged(super().__sklearn_tags__())

    @with_side
    def fit(self, X: TableLike, y: object = None, **side: object) -> Self:
        """Learn the usual rows from the table X. A fit that fails leaves the last one in place."""
        return self._learn(X, side, self.false_alarm_rate)

    @with_side
    def fit_predict(self, X: TableLike, y: object = None, **side: object) -> np.ndarray:
        """Flag the oddest share ``false_alarm_rate`` of the table itself, and at least one row."""
        scores = self._learn(X, side, None).training_scores_
        return np.where(alarms.worst(scores, self.false_alarm_rate), -1, 1)

    def _learn(self, X: TableLike, side: dict[str, object], rate: float | None) -> Self:
        alarms.check_rate(self.false_alarm_rate)
        alarms.check_width(getattr(opened(X)[0], "shape", ()))
        each = QEPLVM(**known_to(QEPLVM, self.get_params(deep=False)) | _FIXED)
        taken = _for_the_models(side)
        prepared = prepare(X, each.get_params(deep=False), each.model_class, **taken)
        advice.name_kinds(prepared.schema, prepared.settings, prepared.table.source)
        if "own" in prepared.schema.kinds.values():
            raise ValueError("QEPOutlierDetector cannot go with a likelihood of your own")
        given = prepared.schema.read(X, new_level=None, **taken)
        time = None if side.get("time") is None else by_row.times(side["time"], len(given))[0]
        return self._hold(alarms.learn(prepared, given, time, rate))

    def _hold(self, folds: alarms.Folds) -> Self:
        self._folds = folds
        schema = folds.each[0].fit.schema
        name_columns(self, schema)
        self.likelihood_ = schema.kinds
        self.side_names_ = schema.side.names
        self.n_iter_ = max(len(fold.fit.course.elbo_history) for fold in folds.each)
        self.left_out_ = schema.labels[folds.left_out].tolist()
        self.series_ = folds.threshold.independent < np.inf
        self.n_independent_ = min(folds.threshold.independent, len(folds.threshold.scores))
        return self

    @property
    def _fit(self) -> Fit:
        """The first model's, which describes the columns as they all do."""
        check_is_fitted(self)
        return self._folds.each[0].fit

    def _table(self, X: TableLike, side: dict[str, object]) -> Table:
        """A level that the training rows lack is no error here, but a cause for alarm."""
        return self._fit.schema.read(X, new_level=alarms.NEW_LEVEL, **_for_the_models(side))

    @property
    def offset_(self) -> float:
        """The score below which a row is flagged."""
        check_is_fitted(self)
        return self._folds.threshold.offset(self.false_alarm_rate)

    @property
    def training_scores_(self) -> np.ndarray:
        """Each training row's score, by the model that did not see it."""
        check_is_fitted(self)
        if self._folds.held_out is None:
            raise AttributeError("training_scores_ is saved only with data=True")
        return self._folds.held_out

    @with_side
    def score_samples(self, X: TableLike, **side: object) -> np.ndarray:
        """Each row's log density, in nats, less that of the median normal row. Lower is odder."""
        table = self._table(X, side)
        return self._folds.scores(table)

    @with_side
    def decision_function(self, X: TableLike, **side: object) -> np.ndarray:
        """``score_samples`` less ``offset_``: negative for an outlier."""
        return self.score_samples(X, **side) - self.offset_

    @with_side
    def predict(self, X: TableLike, **side: object) -> np.ndarray:
        """-1 for an outlier, and 1 for a normal row."""
        return np.where(self.decision_function(X, **side) < 0, -1, 1)

    @with_side
    def p_values(self, X: TableLike, **side: object) -> np.ndarray:
        """The share of the held-out rows, with the row itself, that score no better than it."""
        scores = self.score_samples(X, **side)
        return self._folds.threshold.p_values(scores)

    @with_side
    def explain(self, X: TableLike, return_expected: bool = False, **side: object) -> Result:
        """A frame of each cell's signed surprise given the rest of its row; NaN in the gaps.

        It counts standard deviations where that law is normal, and is positive above the expected
        value. ``return_expected`` adds a frame of those values, or of the likeliest levels.
        """
        table = self._table(X, side)
        surprise, expected = self._folds.cells(table)
        found = pd.DataFrame(surprise, index_of(to_table(X)), self._fit.schema.labels.tolist())
        if not return_expected:
            return found
        return found, self._fit.schema.columns.decode(expected, found).mask(np.isnan(surprise))

    def save(self, path: PathLike, data: bool = False) -> None:
        """Write one file, atomically and without pickle. It never holds the table.

        :param data: keep ``training_scores_``, and the rows' latents, which decode to those rows.
        """
        check_is_fitted(self)
        seed = self.random_state
        header = {
            "false_alarm_rate": float(self.false_alarm_rate),
            "random_state": int(seed) if isinstance(seed, Integral) else None,
            "verbose": bool(self.verbose),
        }
        storage.save_folds(path, self._folds if data else self._folds.without_rows(), header)

    @classmethod
    @outside_inference_mode
    def load(cls, path: PathLike) -> Self:
        """Read a saved detector."""
        folds, header = storage.load_folds(path)
        return cls(**known_to(cls, folds.each[0].fit.settings.given | header))._hold(folds)
