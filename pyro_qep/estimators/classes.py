"""What ``QEPClassifier.fit`` does: fit each class, use unlabelled rows, and calibrate."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ..data.arrays import to_numpy
from ..data.scaling import Spreads
from ..data.side import Side
from ..data.table import column_moments, read
from ..kinds import Columns
from ..progress import progress
from ..text import listed
from . import advice, inputs, options, training
from .lvm import QEPLVM
from .schema import Schema
from .settings import Settings

MOST_CLASSES = 1000
_MOST_HELD_OUT = 200
_ADOPTED_SHARES = (0.2, 0.45, 0.7, 0.9)
_DRAFT_STEPS = 120
_UNKNOWN = -1


def fit(classifier: Any, X: Any, y: Any) -> None:
    options.check(classifier)
    if not isinstance(classifier.init, str):
        raise ValueError("a classifier's init must be the name of a start")
    source, _ = inputs.check_table(classifier, X, reset=True)
    classifier.classes_, codes = _encode(y, classifier.unlabeled, source.shape[0])
    counts = np.bincount(codes[codes != _UNKNOWN])
    options.check_memory(classifier, int(counts.max()), source.shape[1])
    classifier.class_prior_ = counts / counts.sum()
    seed = options.seed_of(classifier.random_state)
    fitter = _Fitter.of(classifier, source, codes, seed)

    held = _hold_out(codes, seed)
    known = np.where(held, _UNKNOWN, codes)
    unlabelled = np.flatnonzero(codes == _UNKNOWN)
    for share in _ADOPTED_SHARES if len(unlabelled) else ():
        drafts = fitter.fit_all(known, min(classifier.max_iter, _DRAFT_STEPS))
        known[unlabelled] = _surest(scores(drafts, source[unlabelled], classifier.n_jobs), share)
    models = fitter.fit_all(known, classifier.max_iter)
    if held.any():
        evidence = scores(models, source[np.flatnonzero(held)], classifier.n_jobs)
        classifier.temperature_ = temperature(
            evidence, codes[held], classifier.class_prior_, source.shape[1]
        )
        models = fitter.fit_all(np.where(held, codes, known), classifier.max_iter, models)
    else:
        classifier.temperature_ = math.sqrt(source.shape[1])
        advice.warn("No class has 3 rows, so the probabilities could not be calibrated.")

    classifier.estimators_, classifier._fitted_with = models, classifier.get_params(deep=False)
    classifier.n_iter_ = np.array([model.n_iter_ for model in models])
    rising = [c for c, m in zip(classifier.classes_, models, strict=True) if not m.converged_]
    if rising and classifier.tol > 0:
        message = f"The bound was still rising after max_iter steps for {listed(rising)}."
        advice.warn(message, ConvergenceWarning)


def _encode(y: Any, unlabeled: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and each row's number among them."""
    if y is None:
        raise ValueError("QEPClassifier requires y to be passed, but the target y is None")
    # Without this, NumPy would turn the -1 in ["a", -1] into text.
    mixed = isinstance(y, list | tuple) and len(set(map(type, y))) > 1
    labels = column_or_1d(np.array(y, dtype=object) if mixed else to_numpy(y), warn=True)
    if len(labels) != n_rows:
        raise ValueError(f"inconsistent numbers of samples: {n_rows} rows and {len(labels)} labels")
    missing = pd.isna(labels)
    if unlabeled is None:
        unknown = np.zeros(n_rows, bool)
    elif pd.isna(unlabeled):
        unknown = missing
    else:
        unknown = pd.Series(labels, dtype=object).isin([unlabeled, str(unlabeled)]).to_numpy()
    if (missing & ~unknown).any():
        raise ValueError("y has missing labels (NaN): mark such rows with the option unlabeled")
    given = labels[~unknown]
    if given.dtype == object and not any(isinstance(label, str) for label in given) and mixed:
        given = np.array(given.tolist())
    check_classification_targets(given)
    classes, inverse = np.unique(given, return_inverse=True)
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise ValueError(f"y has {len(classes)} class(es), and must have 2 to {MOST_CLASSES}")
    codes = np.full(n_rows, _UNKNOWN)
    codes[~unknown] = inverse
    return classes, codes


def _hold_out(codes: np.ndarray, seed: int) -> np.ndarray:
    generator, held = np.random.default_rng(seed), np.zeros(len(codes), bool)
    for code in range(codes.max() + 1):
        rows = np.flatnonzero(codes == code)
        held[generator.permutation(rows)[: min(round(len(rows) / 5), _MOST_HELD_OUT)]] = True
    return held


def _surest(evidence: np.ndarray, share: float) -> np.ndarray:
    """Each row's best class, for the ``share`` of that class's rows that lead by most."""
    ordered, best = np.sort(evidence, axis=1), evidence.argmax(1)
    rank = pd.Series(ordered[:, -2] - ordered[:, -1]).groupby(best).rank(pct=True).to_numpy()
    return np.where(rank <= share, best, _UNKNOWN)


def temperature(
    evidence: np.ndarray, codes: np.ndarray, prior: np.ndarray, n_columns: int
) -> float:
    """The temperature with the least log loss, from 1 up to where all columns count as one.

    As in Platt's scaling, one row's worth of the target goes to the runner-up, so that a
    held-out set with no errors does not give certainty.
    """
    rows = np.arange(len(codes))
    rivals = np.where(np.arange(len(prior)) == codes[:, None], -np.inf, evidence).argmax(1)
    doubt = 1 / (len(codes) + 2)

    def loss(log_temperature: float) -> float:
        logs = log_softmax(evidence / math.exp(log_temperature) + np.log(prior), axis=1)
        return -float(((1 - doubt) * logs[rows, codes] + doubt * logs[rows, rivals]).mean())

    return math.exp(minimize_scalar(loss, bounds=(0, math.log(n_columns)), method="bounded").x)


def scores(models: list[QEPLVM], source: Any, n_jobs: int | None) -> np.ndarray:
    jobs = (delayed(m._fit.scores)(m._fit.schema.table(source), m.scoring) for m in models)
    return np.column_stack(Parallel(n_jobs)(jobs))


@dataclass
class _Fitter:
    """All classes share one scale, the spread within classes, so one row is enough for a class."""

    classifier: Any
    source: Any
    schema: Schema
    noise: str
    seed: int

    @classmethod
    def of(cls, classifier: Any, source: Any, codes: np.ndarray, seed: int) -> "_Fitter":
        columns = Spreads.of(source, classifier.standardize)
        advice.check_columns(classifier, columns)
        scale, noise = columns.scales(), columns.noise(classifier.noise)
        parts = [column_moments(source[np.flatnonzero(codes == c)]) for c in range(codes.max() + 1)]
        squares = sum(n * (std / scale) ** 2 for n, _, std in parts)
        freedom = sum(np.maximum(n - 1, 0) for n, _, _ in parts)
        within = scale * np.sqrt(squares / np.maximum(freedom, 1))
        if within.any():
            scale = columns.scales(within, fallback=scale)
        side = Side.learn(len(codes), classifier.n_components)
        schema = Schema(Columns(), side, columns.center, scale, scale, len(scale))
        return cls(classifier, source, schema, noise, seed)

    def fit_all(
        self, codes: np.ndarray, max_iter: int, earlier: list[QEPLVM] | None = None
    ) -> list[QEPLVM]:
        classifier, n_classes = self.classifier, len(self.classifier.classes_)
        settings = classifier.get_params(deep=False) | {"max_iter": max_iter, "verbose": False}
        settings["noise_axes"] = False
        del settings["n_jobs"], settings["unlabeled"]
        jobs = (
            delayed(_fit_class)(
                QEPLVM(**settings | {"random_state": self.seed + code, "noise": self.noise}),
                read(self.source, np.flatnonzero(codes == code)),
                self.schema,
                earlier[code] if earlier else None,
            )
            for code in range(n_classes)
        )
        done = Parallel(classifier.n_jobs, return_as="generator")(jobs)
        return list(progress(classifier.verbose, done, "fitting", n_classes, unit="class"))


def _fit_class(lvm: QEPLVM, rows: np.ndarray, schema: Schema, earlier: QEPLVM | None) -> QEPLVM:
    """Fit one class, or go on from ``earlier`` for steps in proportion to the rows added."""
    # A class's mean is uncertain by 1/n, which a small class would otherwise not allow for.
    floor, given = max(1 / len(rows), lvm.noise_floor), lvm.get_params(deep=False)
    settings = Settings(given, lvm.model_class, lvm.noise, min(lvm.n_inducing, len(rows)), floor)
    gaps = bool(np.isnan(rows).any())
    if earlier is None:
        count, mean, _ = column_moments(rows)
        schema = replace(schema, center=np.where(count > 0, mean, schema.center))
        # The classes' densities can be compared only if all are over the same columns.
        fit = training.train(schema, settings, schema.table(rows, gaps), seek_constants=False)
    elif not (added := 1 - len(earlier.embedding_) / len(rows)):
        return earlier
    else:
        old, steps = earlier._fit, {"max_iter": math.ceil(2 * added * earlier.n_iter_)}
        settings = replace(settings, n_inducing=old.settings.n_inducing)
        brief = replace(settings, given=given | steps)
        fit = training.train(old.schema, brief, old.schema.table(rows, gaps), old.guide)
        fit = replace(fit, settings=settings, course=old.course.followed_by(fit.course))
    if fit.course.interrupted:
        raise KeyboardInterrupt
    return lvm._hold(replace(fit, training=None))
