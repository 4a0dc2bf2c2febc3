"""A generative classifier: one QEP-LVM a class, and Bayes' rule."""

from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy.special import log_softmax, logsumexp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from .. import storage
from ..data.arrays import Result, Seed, TableLike
from ..data.side import outside_inference_mode
from ..data.table import Table
from ..files import PathLike
from ..fit import prepare
from ..fit.options import Options
from ..jobs import classes
from ..text import listed
from .conventions import known_to, name_columns, tagged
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
        standardize: str = "auto",
        scoring: str = "elbo",
        latent_prior: str = "standard",
        n_inducing: int = 100,
        noise_floor: float = 1e-5,
        init: str = "pca",
        max_iter: int = 5000,
        tol: float = 2e-3,
        batch_size: int | str | None = "auto",
        n_jobs: int | None = None,
        unlabeled: object = None,
        random_state: Seed = None,
        device: str | torch.device = "cpu",
        dtype: str | torch.dtype = "float32",
        verbose: bool = True,
    ) -> None:
        self.n_components = n_components
        self.q = q
        self.latent_q = latent_q
        self.coupling = coupling
        self.hidden = hidden
        self.noise = noise
        self.kernel = kernel
        self.standardize = standardize
        self.scoring = scoring
        self.latent_prior = latent_prior
        self.n_inducing = n_inducing
        self.noise_floor = noise_floor
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.batch_size = batch_size
        self.n_jobs = n_jobs
        self.unlabeled = unlabeled
        self.random_state = random_state
        self.device = device
        self.dtype = dtype
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        return tagged(super().__sklearn_tags__(), self.coupling)

    @outside_inference_mode
    def fit(self, X: TableLike, y: ArrayLike) -> Self:
        """Fit the table X to the labels y. A fit that fails leaves the last one in place."""
        if not isinstance(self.init, str):
            raise ValueError("a classifier's init must be the name of a start")
        given = self.get_params(deep=False)
        each = QEPLVM(**known_to(QEPLVM, given), noise_axes=False).get_params(deep=False)
        return self._hold(classes.fit(prepare(X, each), y, self.unlabeled, self.n_jobs), given)

    def _hold(self, found: classes.Classes, given: Options) -> Self:
        self._classes = found
        self._given = given
        name_columns(self, found.fits[0].schema)
        self.classes_ = found.labels
        self.class_prior_ = found.prior
        self.temperature_ = found.temperature
        self.estimators_ = [QEPLVM._of(fit) for fit in found.fits]
        self.n_iter_ = np.array([lvm.n_iter_ for lvm in self.estimators_])
        return self

    def _table(self, X: TableLike) -> Table:
        check_is_fitted(self)
        return self._classes.fits[0].read(X)

    @outside_inference_mode
    def _scores(self, table: Table) -> np.ndarray:
        return classes.scores([lvm._fit for lvm in self.estimators_], table.source, self.n_jobs)

    def _log_chances(self, scores: np.ndarray) -> np.ndarray:
        logs = log_softmax(scores / self.temperature_ + np.log(self.class_prior_), axis=1)
        return logs.clip(np.log(np.finfo(float).tiny))

    def class_scores(self, X: TableLike) -> np.ndarray:
        """Each class's ``score_samples``, [N, classes], in nats."""
        return self._scores(self._table(X))

    def predict_log_proba(self, X: TableLike) -> np.ndarray:
        """A wild cell counts as a gap here, and in ``predict``."""
        table = self._table(X)
        return self._log_chances(self._scores(self._classes.fits[0].schema.tamed(table)))

    def predict_proba(self, X: TableLike) -> np.ndarray:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: TableLike) -> np.ndarray:
        best = self.predict_log_proba(X).argmax(1)
        return self.classes_[best]

    def score_samples(self, X: TableLike) -> np.ndarray:
        """A lower bound on each row's log density under the mixture of the classes."""
        return logsumexp(self.class_scores(X) + np.log(self.class_prior_), axis=1)

    def novelty_scores(self, X: TableLike) -> np.ndarray:
        """How unlike every class each row is: minus its best class's bound, in nats a cell."""
        table = self._table(X)
        return classes.novelty(table, self._scores(table))

    def predict_frame(self, X: TableLike) -> pd.DataFrame:
        """Each row's prediction, probabilities and novelty score."""
        table = self._table(X)
        tamed = self._classes.fits[0].schema.tamed(table)
        scores = self._scores(table)
        chances = np.exp(self._log_chances(scores if tamed is table else self._scores(tamed)))
        found = pd.DataFrame(chances, columns=[f"p_{name}" for name in self.classes_])
        found.insert(0, "prediction", self.classes_[chances.argmax(1)])
        return found.assign(novelty=classes.novelty(table, scores))

    def sample(
        self, label: object, n_samples: int = 1, random_state: Seed = None, *, noise: bool = True
    ) -> Result:
        """Draw new rows of one class. ``noise=False`` gives their decoded means."""
        check_is_fitted(self)
        known = self.classes_.tolist()
        if label not in known:
            raise ValueError(f"{label!r} is not one of the classes: {listed(known)}")
        return self.estimators_[known.index(label)].sample(n_samples, random_state, noise=noise)

    def save(self, path: PathLike, data: bool = False) -> None:
        """Write one file, atomically and without pickle. It never holds the table.

        :param data: keep the training rows' latents, which decode to those rows. Without them, a
            loaded class's ``embedding_`` has the centres of groups of rows.
        """
        check_is_fitted(self)
        kept = self._classes if data else self._classes.without_rows()
        storage.save_classes(path, kept, self._given)

    @classmethod
    @outside_inference_mode
    def load(
        cls, path: PathLike, *, kernel: nn.Module | None = None, device: str | torch.device = "cpu"
    ) -> Self:
        """Read a saved classifier. Pass ``kernel`` if it was your own module."""
        found, given = storage.load_classes(path, {"kernel": kernel, "device": device})
        given = known_to(cls, given)
        return cls(**given)._hold(found, given)
