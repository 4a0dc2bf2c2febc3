"""A generative classifier: one QEP-LVM a class, and Bayes' rule."""

from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy.special import log_softmax, logsumexp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted
from torch import nn

from ..data.side import outside_inference_mode
from ..data.table import read
from ..files import PathLike
from ..text import listed
from . import classes, inputs, storage
from .lvm import QEPLVM


class QEPClassifier(ClassifierMixin, BaseEstimator):
    """Give a row to the class whose model has the highest bound on its density.

    Differences of bounds are divided by ``temperature_`` before Bayes' rule. It is fitted on a
    fifth of each class, at most 200 rows, which join the class's model afterwards.

    The options are those of ``QEPLVM``, and:

    :param n_jobs: classes to fit or score at a time, as in joblib.
    :param unlabeled: the label, such as -1, of rows whose class is unknown. They help the fit
        by self-training.

    :ivar classes_, class_prior_: the labels, and their shares among the labelled rows.
    :ivar estimators_: each class's ``QEPLVM``.
    """

    classes_: np.ndarray
    class_prior_: np.ndarray
    estimators_: list[QEPLVM]
    temperature_: float
    n_iter_: np.ndarray
    _fitted_with: dict[str, Any]

    def __init__(
        self,
        n_components: int = 10,
        *,
        q: float | str = "learn",
        latent_q: float | str | None = None,
        coupling: str = "row",
        hidden: tuple[int, ...] = (),
        noise: str = "shared",
        kernel: str | nn.Module = "rbf",
        standardize: str = "global",
        scoring: str = "auto",
        latent_prior: str = "auto",
        n_inducing: int = 100,
        noise_floor: float = 1e-5,
        init: str = "pca",
        max_iter: int = 5000,
        tol: float = 2e-3,
        batch_size: int | str | None = "auto",
        n_jobs: int | None = None,
        unlabeled: Any = None,
        random_state: Any = None,
        device: str | torch.device = "cpu",
        dtype: Any = "float32",
        verbose: bool = True,
    ) -> None:
        self.n_components, self.n_inducing, self.kernel = n_components, n_inducing, kernel
        self.q, self.latent_q, self.coupling = q, latent_q, coupling
        self.standardize, self.noise_floor, self.init = standardize, noise_floor, init
        self.max_iter, self.tol, self.batch_size = max_iter, tol, batch_size
        self.n_jobs, self.unlabeled, self.random_state = n_jobs, unlabeled, random_state
        self.device, self.dtype, self.verbose = device, dtype, verbose
        self.hidden = hidden
        self.noise, self.scoring, self.latent_prior = noise, scoring, latent_prior

    def __sklearn_tags__(self) -> Any:
        return inputs.tagged(super().__sklearn_tags__(), self)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimators_")

    @outside_inference_mode
    def fit(self, X: Any, y: Any) -> Self:
        """Fit the table X to the labels y. A fit that fails leaves the last one in place."""
        fresh = type(self)(**self.get_params(deep=False))
        classes.fit(fresh, X, y)
        inputs.keep_labels(self, None)
        self.__dict__.update(vars(fresh))
        return self

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        return inputs.check_table(self, X, reset=False)[0]

    @outside_inference_mode
    def class_scores(self, X: Any) -> np.ndarray:
        """Each class's ``score_samples``, [N, classes], in nats."""
        source = self._checked(X)
        return classes.scores(self.estimators_, source, self.n_jobs)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return log_softmax(self._evidence(self.class_scores(X)), axis=1)

    def _evidence(self, scores: np.ndarray) -> np.ndarray:
        return scores / self.temperature_ + np.log(self.class_prior_)

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_log_proba(X).argmax(1)
        return self.classes_[best]

    def score_samples(self, X: Any) -> np.ndarray:
        """A lower bound on each row's log density under the mixture of the classes."""
        return logsumexp(self.class_scores(X) + np.log(self.class_prior_), axis=1)

    def novelty_scores(self, X: Any) -> np.ndarray:
        """How unlike every class each row is: minus its best class's bound, in nats a cell."""
        return self._novelty(X, self.class_scores(X))

    def _novelty(self, X: Any, scores: np.ndarray) -> np.ndarray:
        observed = (~np.isnan(read(self._checked(X), slice(None)))).sum(1)
        return -scores.max(1) / np.maximum(observed, 1)

    def predict_frame(self, X: Any) -> pd.DataFrame:
        """Each row's prediction, probabilities and novelty score, from one pass."""
        scores = self.class_scores(X)
        chances = np.exp(log_softmax(self._evidence(scores), axis=1))
        found = pd.DataFrame(chances, columns=[f"p_{name}" for name in self.classes_])
        found.insert(0, "prediction", self.classes_[chances.argmax(1)])
        return found.assign(novelty=self._novelty(X, scores))

    def sample(
        self, label: Any, n_samples: int = 1, random_state: Any = None, *, noise: bool = True
    ) -> np.ndarray:
        """Draw new rows of one class. ``noise=False`` gives their decoded means."""
        check_is_fitted(self)
        known = self.classes_.tolist()
        if label not in known:
            raise ValueError(f"{label!r} is not one of the classes: {listed(known)}")
        return self.estimators_[known.index(label)].sample(n_samples, random_state, noise=noise)

    def save(self, path: PathLike) -> None:
        """Write one file, atomically and without pickle."""
        storage.save_classifier(self, path)

    @classmethod
    @outside_inference_mode
    def load(
        cls, path: PathLike, *, kernel: nn.Module | None = None, device: str | torch.device = "cpu"
    ) -> Self:
        """Read a saved classifier. Pass ``kernel`` if it was your own module."""
        return storage.load_classifier(cls, QEPLVM, path, device, kernel=kernel)
