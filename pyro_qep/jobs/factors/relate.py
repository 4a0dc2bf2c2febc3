"""Which factor goes with which of a user's other columns."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import stats

from ...data.side import MOST_LEVELS
from ...text import listed, warn

_HEADS = ["column", "factor", "effect", "p_value", "highest", "n"]


def relate(scores: pd.DataFrame, metadata: pd.DataFrame, order: np.ndarray | None) -> pd.DataFrame:
    """An F-test of each factor's ranks on each column's ranks or levels, with Holm's correction.

    :param order: of the rows in time, if they are not independent.
    """
    if order is not None:
        scores = scores.iloc[order]
        metadata = metadata.iloc[order]
    found = []
    untested = []
    for name, column in metadata.infer_objects().items():
        seen = column.notna().to_numpy()
        ordered = column.dtype.kind in "fiumM" or getattr(column.dtype, "ordered", False)
        codes, levels = pd.factorize(column[seen], sort=ordered)
        most = len(codes) if ordered else min(MOST_LEVELS, len(codes) // 2)
        if len(codes) < 3 or not 2 <= len(levels) <= most:
            untested.append(name)
        elif scores.size:
            own = _tests(scores[seen], codes, None if ordered else levels, order is not None)
            found.append(own.assign(column=[name] * len(own)))
    if untested:
        warn(
            "These columns have one value, too few rows or too many levels, and are left out: "
            f"{listed(untested)}."
        )
    if not found:
        return pd.DataFrame(columns=_HEADS)
    table = pd.concat(found).sort_values(
        ["p_value", "effect"], ascending=[True, False], key=abs, ignore_index=True
    )
    table["p_value"] = (table["p_value"] * np.arange(len(table), 0, -1)).cummax().clip(upper=1)
    return table[_HEADS]


def _tests(
    scores: pd.DataFrame, codes: np.ndarray, levels: pd.Index | None, timed: bool
) -> pd.DataFrame:
    """Without ``levels``, the codes are in the order of a column's values."""
    count = len(codes)
    ranks = _unit(stats.rankdata(scores, axis=0))
    found = pd.DataFrame({"factor": scores.columns, "highest": None, "n": count})
    if levels is None:
        size = 1
        terms: Iterable[np.ndarray] = [stats.rankdata(codes)]
        found["effect"] = _unit(stats.rankdata(codes)) @ ranks
        explained = found["effect"].to_numpy() ** 2
    else:
        size = len(levels) - 1
        terms = (codes == code for code in range(len(levels)))
        means = pd.DataFrame(ranks).groupby(codes).mean().to_numpy()
        explained = np.bincount(codes) @ means**2
        found["effect"] = np.sqrt((1 - (1 - explained) * (count - 1) / (count - size - 1)).clip(0))
        found["highest"] = pd.Series(list(levels[means.argmax(0)]), dtype=object)
    worth = count / _inflation(terms, ranks) if timed else count
    left = np.maximum(worth - size - 1, 1e-9)
    return found.assign(p_value=stats.beta.sf(explained, size / 2, left / 2))


def _unit(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(0)
    return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)


def _inflation(terms: Iterable[np.ndarray], ranks: np.ndarray) -> np.ndarray:
    """Bartlett's sum over lags of the two autocorrelations: how many rows count as one."""

    def power(values: np.ndarray) -> np.ndarray:
        return np.abs(np.fft.fft(_unit(values), 2 * len(values), axis=0)) ** 2

    own = power(ranks)
    return np.mean([power(term) @ own / len(own) for term in terms], 0).clip(1)
