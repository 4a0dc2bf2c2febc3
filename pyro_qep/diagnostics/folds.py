"""Held-out densities by refitting, in the form that ``arviz.compare`` takes."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import GroupKFold

from ..data import by_row
from ..data.arrays import Seed, TableLike, to_table
from ..data.frames import aligned, index_of
from ..fit import options
from .data import ArviZData, held_out_to_arviz


def kfold(
    estimator: BaseEstimator,
    X: TableLike,
    n_folds: int = 5,
    random_state: Seed = None,
    **side: object,
) -> ArviZData:
    """Each row's log density under a copy of the estimator that was fitted without its fold.

    The result is an entry for the dictionary of ``arviz.compare``, and ``arviz.loo`` sums it. The
    densities and the folds are in its ``constant_data``, as ``held_out`` and ``fold``.

    :param estimator: a ``QEPLVM``, fitted or not, or any other with ``score_samples``.
    :param random_state: deals the rows. By default they are dealt alike on every call, so that
        models meet the same folds. Rows in time go in whole sequences or, if too few, in blocks.
    :param side: as for ``fit``.
    """
    given = estimator.get_params(deep=False)
    if not hasattr(estimator, "score_samples"):
        raise ValueError(f"kfold needs score_samples, which {type(estimator).__name__} lacks")
    if given.get("coupling") == "joint":
        raise ValueError("kfold cannot take coupling='joint', which has no density for one row")
    X = to_table(X)
    X = sparse.csr_array(X) if sparse.issparse(X) else X
    n_rows = np.shape(X)[0]
    options.check_count(n_folds, "n_folds", least=2)
    if n_folds > n_rows:
        raise ValueError(f"n_folds is {n_folds}, and the table has only {n_rows} rows")
    side = {name: aligned(part, X, name) for name, part in side.items() if part is not None}
    fold = _dealt(n_rows, n_folds, random_state, side)
    held_out = np.empty(n_rows)
    for number in range(n_folds):
        out = fold == number
        own: dict[str, object] = {"checkpoint": None} if "checkpoint" in given else {}
        if np.ndim(given.get("init")):
            own["init"] = _cut(given["init"], ~out, "init")
        try:
            model = clone(estimator).set_params(**own)
            model.fit(_cut(X, ~out, "X"), **_each_cut(side, ~out))
            held_out[out] = model.score_samples(_cut(X, out, "X"), **_each_cut(side, out))
        except ValueError as error:
            error.add_note(f"This was in fold {number + 1} of {n_folds}, with its rows held out.")
            raise
    return held_out_to_arviz(held_out, fold, index_of(X))


def _dealt(n_rows: int, n_folds: int, random_state: Seed, side: Mapping[str, object]) -> np.ndarray:
    """Each row's fold."""
    if not side.keys() & {"time", "sequence"}:
        seed = 0 if random_state is None else options.seed_of(random_state)
        return np.random.default_rng(seed).permutation(n_rows) % n_folds
    sequence = by_row.sequences(side.get("sequence"), n_rows)
    if sequence.max() + 1 < n_folds:
        time = by_row.times(side.get("time"), n_rows)[0]
        return np.lexsort((time, sequence)).argsort() * n_folds // n_rows
    fold = np.empty(n_rows, int)
    for number, (_, out) in enumerate(GroupKFold(n_folds).split(sequence, groups=sequence)):
        fold[out] = number
    return fold


def _each_cut(side: Mapping[str, object], kept: np.ndarray) -> dict[str, object]:
    return {name: _cut(part, kept, name) for name, part in side.items()}


def _cut(given: object, kept: np.ndarray, name: str) -> object:
    if isinstance(given, Mapping):
        return _each_cut(given, kept)
    values = to_table(given)
    if not np.shape(values):
        return given
    if np.shape(values)[0] != len(kept):
        raise ValueError(f"{name} has {np.shape(values)[0]} rows and the table {len(kept)}")
    if sparse.issparse(values):
        return sparse.csr_array(values)[kept]
    if isinstance(values, pd.DataFrame | pd.Series):
        return values.iloc[kept]
    return values[kept] if hasattr(values, "dtype") else np.asarray(values)[kept]
