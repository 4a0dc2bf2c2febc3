"""A fit for each class: with unlabelled rows used, and the probabilities calibrated."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ..data.arrays import Source, to_numpy
from ..data.table import Table, column_moments, read
from ..fit import Fit, Prepared, Schema, Settings, advice, options, train
from ..inference.fitting import ANCHORS
from ..parts.clusters import k_means
from ..progress import progress
from ..text import listed

MOST_CLASSES = 1000
_MOST_HELD_OUT = 200
_ADOPTED_SHARES = (0.2, 0.45, 0.7, 0.9)
_DRAFT_STEPS = 120
_ROWS_AN_ANCHOR = 3
_FEWEST_INDUCING = 8
_UNKNOWN = -1


@dataclass(frozen=True)
class Classes:
    labels: np.ndarray
    prior: np.ndarray
    temperature: float
    fits: list[Fit]

    def without_rows(self) -> Self:
        """With each class's anchors in place of its rows' latents."""
        fits = [_anchored_between_rows(one) for one in self.fits]
        return replace(self, fits=[one.of_anchors() for one in fits])


def fit(prepared: Prepared, y: ArrayLike, unlabeled: object, n_jobs: int | None) -> Classes:
    source = prepared.table.source
    max_iter = prepared.settings["max_iter"]
    labels, codes = _encode(y, unlabeled, source.shape[0])
    counts = np.bincount(codes[codes != _UNKNOWN])
    prior = counts / counts.sum()
    seed = options.seed_of(prepared.settings["random_state"])
    fitter = _Fitter(source, _within(prepared, codes), prepared.settings, len(labels), seed, n_jobs)

    held = _hold_out(codes, seed)
    known = np.where(held, _UNKNOWN, codes)
    unlabelled = np.flatnonzero(codes == _UNKNOWN)
    for share in _ADOPTED_SHARES if len(unlabelled) else ():
        drafts = fitter.fit_all(known, min(max_iter, _DRAFT_STEPS))
        known[unlabelled] = _surest(scores(drafts, source[unlabelled], n_jobs), share)
    fits = fitter.fit_all(known, max_iter)
    if held.any():
        evidence = scores(fits, source[np.flatnonzero(held)], n_jobs)
        heat = temperature(evidence, codes[held], prior, source.shape[1])
        fits = fitter.fit_all(np.where(held, codes, known), max_iter, fits)
    else:
        heat = math.sqrt(source.shape[1])
        advice.warn("No class has 3 rows, so the probabilities could not be calibrated.")
    rising = [name for name, one in zip(labels, fits, strict=True) if not one.course.converged]
    if rising and prepared.settings["tol"] > 0:
        message = f"The bound was still rising after max_iter steps for {listed(rising)}."
        advice.warn(message, ConvergenceWarning)
    return Classes(labels, prior, heat, [_anchored_between_rows(one) for one in fits])


def _encode(y: ArrayLike | None, unlabeled: object, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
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
    generator = np.random.default_rng(seed)
    held = np.zeros(len(codes), bool)
    for code in range(codes.max() + 1):
        rows = np.flatnonzero(codes == code)
        held[generator.permutation(rows)[: min(round(len(rows) / 5), _MOST_HELD_OUT)]] = True
    return held


def _surest(evidence: np.ndarray, share: float) -> np.ndarray:
    """Each row's best class, for the ``share`` of that class's rows that lead by most."""
    ordered = np.sort(evidence, axis=1)
    best = evidence.argmax(1)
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


def scores(fits: list[Fit], source: Source, n_jobs: int | None) -> np.ndarray:
    jobs = (delayed(one.scores)(one.schema.table(source)) for one in fits)
    return np.column_stack(Parallel(n_jobs)(jobs))


def novelty(table: Table, scores: np.ndarray) -> np.ndarray:
    return -scores.max(1) / np.maximum((~np.isnan(table.cells)).sum(1), 1)


def _within(prepared: Prepared, codes: np.ndarray) -> Schema:
    """All classes share one scale, the spread within classes, so one row is enough for a class."""
    source = prepared.table.source
    scale = prepared.schema.scale
    parts = [column_moments(source[np.flatnonzero(codes == c)]) for c in range(codes.max() + 1)]
    squares = sum(n * (std / scale) ** 2 for n, _, std in parts)
    freedom = sum(np.maximum(n - 1, 0) for n, _, _ in parts)
    within = scale * np.sqrt(squares / np.maximum(freedom, 1))
    if within.any():
        scale = prepared.spreads.scales(within, fallback=scale)
    return replace(prepared.schema, scale=scale, units=scale, total_variance=len(scale))


def _anchored_between_rows(fit: Fit) -> Fit:
    """With centres of a few rows each as anchors, since a row's own would decode to that row."""
    means = torch.from_numpy(fit.posterior.anchors)
    if len(means) * _ROWS_AN_ANCHOR <= min(fit.model.n_rows, ANCHORS):
        return fit
    metric = fit.model.lengthscales()
    centres, labels = k_means(means / metric, means[:: 2 * _ROWS_AN_ANCHOR] / metric, 5)
    shared = labels.bincount(minlength=len(centres)) >= _ROWS_AN_ANCHOR
    anchors = centres[shared] * metric if shared.any() else torch.zeros_like(means[:1])
    return replace(fit, posterior=replace(fit.posterior, anchors=anchors.numpy()))


@dataclass
class _Fitter:
    source: Source
    schema: Schema
    settings: Settings
    n_classes: int
    seed: int
    n_jobs: int | None

    def fit_all(
        self, codes: np.ndarray, max_iter: int, earlier: list[Fit] | None = None
    ) -> list[Fit]:
        quiet = self.settings.changed(max_iter=max_iter, verbose=False, noise=self.settings.noise)
        jobs = (
            delayed(_fit_class)(
                read(self.source, np.flatnonzero(codes == code)),
                self.schema,
                quiet.changed(random_state=self.seed + code),
                earlier[code] if earlier else None,
            )
            for code in range(self.n_classes)
        )
        done = Parallel(self.n_jobs, return_as="generator")(jobs)
        return list(
            progress(self.settings["verbose"], done, "fitting", self.n_classes, unit="class")
        )


def _fit_class(rows: np.ndarray, schema: Schema, settings: Settings, earlier: Fit | None) -> Fit:
    """Fit one class, or go on from ``earlier`` for steps in proportion to the rows added."""
    # A class's mean is uncertain by 1/n, which a small class would otherwise not allow for.
    settings = replace(settings, noise_floor=max(1 / len(rows), settings.noise_floor))
    gaps = bool(np.isnan(rows).any())
    if earlier is None:
        count, mean, _ = column_moments(rows)
        schema = replace(schema, center=np.where(count > 0, mean, schema.center))
        # With an inducing input for each row, the mapping would hold the rows themselves.
        most = max(len(rows) // 2, _FEWEST_INDUCING)
        settings = replace(settings, n_inducing=min(settings.n_inducing, most))
        # The classes' densities can be compared only if all are over the same columns.
        found = train(schema, settings, schema.table(rows, gaps), seek_constants=False)
    elif earlier.model.n_rows == len(rows):
        return earlier
    else:
        added = 1 - earlier.model.n_rows / len(rows)
        settings = replace(settings, n_inducing=earlier.settings.n_inducing)
        brief = settings.changed(max_iter=math.ceil(2 * added * len(earlier.course.elbo_history)))
        found = train(earlier.schema, brief, earlier.schema.table(rows, gaps), earlier.guide)
        found = replace(found, settings=settings, course=earlier.course.followed_by(found.course))
    if found.course.interrupted:
        raise KeyboardInterrupt
    return replace(found, training=None)
