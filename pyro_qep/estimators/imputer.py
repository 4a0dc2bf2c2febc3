"""Filling gaps as a step of a scikit-learn pipeline."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..data.arrays import Result, Seed, TableLike, to_table
from ..data.frames import aligned, in_library_of, to_pandas
from ..data.side import outside_inference_mode
from ..fit import options
from ..jobs import gaps
from ..kinds import Bounds, Likelihoods
from .conventions import known_to, name_columns, tagged
from .lvm import QEPLVM


class QEPImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fills each gap with a value that its column could hold. Other options are ``QEPLVM``'s.

    :param sample_posterior: fill with a fresh draw at each call, for multiple imputation.
    :param add_indicator: append a column of 0 and 1 for each that had a gap in training.
    :param likelihood: by default, columns of text and categoricals are levels. Numbers are
        continuous, since limits and donors serve their ties better than levels do.

    :ivar lvm_: the fitted ``QEPLVM``.
    """

    def __init__(
        self,
        n_components: int = 10,
        *,
        sample_posterior: bool = False,
        add_indicator: bool = False,
        likelihood: Likelihoods | None = None,
        bounds: Bounds = "auto",
        q: float | str = "learn",
        coupling: str = "row",
        noise: str = "auto",
        n_inducing: int = 100,
        init: str | ArrayLike = "auto",
        max_iter: int = 5000,
        tol: float = 2e-3,
        random_state: Seed = None,
        device: str | torch.device = "cpu",
        verbose: bool = True,
    ) -> None:
        self.n_components = n_components
        self.sample_posterior = sample_posterior
        self.add_indicator = add_indicator
        self.likelihood = likelihood
        self.bounds = bounds
        self.q = q
        self.coupling = coupling
        self.noise = noise
        self.n_inducing = n_inducing
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        return tagged(super().__sklearn_tags__(), self.coupling)

    def fit(self, X: TableLike, y: object = None, censored: TableLike | None = None) -> Self:
        """Fit the table X. ``y`` is ignored. Ctrl-C keeps the state, as in ``QEPLVM``."""
        lvm = QEPLVM(**known_to(QEPLVM, self.get_params(deep=False)))
        lvm.likelihood = _levels(X) if self.likelihood is None else self.likelihood
        try:
            lvm.fit(X, censored=censored)
        finally:
            if lvm.__sklearn_is_fitted__():
                self._hold(lvm, X)
        return self

    def _hold(self, lvm: QEPLVM, X: TableLike) -> None:
        self.lvm_ = lvm
        name_columns(self, lvm._fit.schema)
        self.n_iter_ = lvm.n_iter_
        self.had_gaps_ = np.isnan(lvm._fit.read(X).cells).any(0)
        self.generator_ = np.random.default_rng(options.seed_of(self.random_state))

    @outside_inference_mode
    def transform(self, X: TableLike, censored: TableLike | None = None) -> Result:
        """X with its gaps filled, and then any indicators. A frame comes back as a frame."""
        check_is_fitted(self)
        fit = self.lvm_._fit
        table = fit.read(X, censored=aligned(censored, X, "censored"))
        if self.sample_posterior:
            (filled,) = gaps.completions(fit, X, table, 1, self.generator_)
        else:
            filled, _ = gaps.filled(fit, X, table, possible=True)
        if not self.add_indicator:
            return filled
        marks = np.isnan(table.cells)[:, self.had_gaps_].astype(float)
        frame = to_pandas(filled)
        if not isinstance(frame, pd.DataFrame):
            return np.hstack([frame, marks])
        both = pd.concat([frame, pd.DataFrame(marks, frame.index)], axis=1)
        return in_library_of(X, both.set_axis(self.get_feature_names_out(), axis=1), typed=True)

    def fit_transform(
        self, X: TableLike, y: object = None, censored: TableLike | None = None
    ) -> Result:
        return self.fit(X, y, censored).transform(X, censored)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        names = super().get_feature_names_out(input_features)
        marks = [f"missingindicator_{name}" for name in names[self.had_gaps_] if self.add_indicator]
        return np.array([*names, *marks], dtype=object)


def _levels(given: TableLike) -> Likelihoods:
    X = to_table(given)
    if not isinstance(X, pd.DataFrame) and not (getattr(X, "ndim", 0) == 2 and X.dtype == object):
        return "continuous"
    found = {
        name: "ordinal" if getattr(column.dtype, "ordered", False) else "categorical"
        for name, column in pd.DataFrame(X).items()
        if column.dtype == "category" or any(isinstance(v, str) for v in column.head(10_000))
    }
    return found or "continuous"
