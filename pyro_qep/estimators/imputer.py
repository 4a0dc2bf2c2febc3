"""Filling gaps as a step of a scikit-learn pipeline."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ..data.arrays import to_table
from ..data.frames import aligned, in_library_of, to_pandas
from . import inputs, options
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
        likelihood: Any = None,
        bounds: Any = "auto",
        q: float | str = "learn",
        coupling: str = "row",
        noise: str = "auto",
        n_inducing: int = 100,
        init: Any = "auto",
        max_iter: int = 5000,
        tol: float = 2e-3,
        random_state: Any = None,
        device: Any = "cpu",
        verbose: bool = True,
    ) -> None:
        self.n_components, self.likelihood, self.bounds = n_components, likelihood, bounds
        self.sample_posterior, self.add_indicator = sample_posterior, add_indicator
        self.q, self.coupling, self.noise, self.n_inducing = q, coupling, noise, n_inducing
        self.init, self.max_iter, self.tol = init, max_iter, tol
        self.random_state, self.device, self.verbose = random_state, device, verbose

    def __sklearn_tags__(self) -> Any:
        return inputs.tagged(super().__sklearn_tags__(), self)

    def fit(self, X: Any, y: Any = None, censored: Any = None) -> Self:
        """Fit the table X. ``y`` is ignored."""
        given = self.get_params(deep=False)
        del given["sample_posterior"], given["add_indicator"]
        given["likelihood"] = _levels(X) if self.likelihood is None else self.likelihood
        self.lvm_ = lvm = QEPLVM(**given).fit(X, censored=censored)
        self.n_features_in_, self.n_iter_ = lvm.n_features_in_, lvm.n_iter_
        inputs.keep_labels(self, inputs.labels_of(lvm))
        self.had_gaps_ = self._gaps(X).any(0)
        self.generator_ = np.random.default_rng(options.seed_of(self.random_state))
        return self

    def _gaps(self, X: Any) -> np.ndarray:
        source = self.lvm_._given(X).source
        return np.isnan(source.toarray() if sparse.issparse(source) else source)

    def transform(self, X: Any, censored: Any = None) -> Any:
        """X with its gaps filled, and then any indicators. A frame comes back as a frame."""
        check_is_fitted(self)
        if self.sample_posterior:
            (filled,) = self.lvm_.sample_imputations(X, 1, self.generator_, censored=censored)
        else:
            filled = self.lvm_._imputed(
                X, {"censored": aligned(censored, X, "censored")}, possible=True
            )[0]
        if not self.add_indicator:
            return filled
        marks = self._gaps(X)[:, self.had_gaps_].astype(float)
        if not isinstance(frame := to_pandas(filled), pd.DataFrame):
            return np.hstack([filled, marks])
        names = self.get_feature_names_out()[self.n_features_in_ :]
        return in_library_of(X, pd.concat([frame, pd.DataFrame(marks, frame.index, names)], axis=1))

    def fit_transform(self, X: Any, y: Any = None, censored: Any = None) -> Any:
        return self.fit(X, y, censored).transform(X, censored)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        names = super().get_feature_names_out(input_features)
        marks = [f"missingindicator_{name}" for name in names[self.had_gaps_] if self.add_indicator]
        return np.array([*names, *marks], dtype=object)


def _levels(X: Any) -> Any:
    X = to_table(X)
    if not isinstance(X, pd.DataFrame) and not (getattr(X, "ndim", 0) == 2 and X.dtype == object):
        return "continuous"
    found = {
        name: "ordinal" if getattr(column.dtype, "ordered", False) else "categorical"
        for name, column in pd.DataFrame(X).items()
        if column.dtype == "category" or any(isinstance(v, str) for v in column.head(10_000))
    }
    return found or "continuous"
