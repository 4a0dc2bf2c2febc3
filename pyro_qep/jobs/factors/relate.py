"""Which factor goes with which of a user's other columns."""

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
        design = _design(column[seen])
        if design is None:
            untested.append(name)
        elif scores.size:
            own = _tests(scores[seen].rank(), column[seen], design, order is not None)
            found.append(own.assign(column=[name] * len(own)))
    if untested:
        warn(
            "These columns have one value, too few rows or too many levels, and are left out: "
            f"{listed(untested)}."
        )
    if not found:
        return pd.DataFrame(columns=_HEADS)
    table = pd.concat(found).sort_values("p_value", kind="stable", ignore_index=True)
    table["p_value"] = (table["p_value"] * np.arange(len(table), 0, -1)).cummax().clip(upper=1)
    return table[_HEADS]


def _ordered(column: pd.Series) -> bool:
    return column.dtype.kind in "fiumM" or bool(getattr(column.dtype, "ordered", False))


def _design(column: pd.Series) -> np.ndarray | None:
    """Orthonormal, centred columns for the ranks or the levels, if there is something to test."""
    codes, levels = pd.factorize(column, sort=_ordered(column))
    if len(levels) < 2 or len(codes) < 3:
        return None
    if _ordered(column):
        found = stats.rankdata(codes)[:, None]
    elif len(levels) <= min(MOST_LEVELS, len(codes) // 2):
        found = codes[:, None] == np.arange(1, len(levels))
    else:
        return None
    centred = found - found.mean(0)
    return np.linalg.solve(np.linalg.cholesky(centred.T @ centred), centred.T).T


def _tests(ranks: pd.DataFrame, column: pd.Series, design: np.ndarray, timed: bool) -> pd.DataFrame:
    count, size = design.shape
    centred = (ranks - ranks.mean()).to_numpy()
    unit = centred / np.linalg.norm(centred, axis=0).clip(1e-300)
    correlations = design.T @ unit
    explained = np.square(correlations).sum(0).clip(max=1)
    worth = count / _inflation(design, unit) if timed else count
    left = np.maximum(worth - size - 1, 1e-9)
    found = pd.DataFrame({"factor": ranks.columns, "n": count})
    found["p_value"] = stats.beta.sf(explained, size / 2, left / 2)
    if _ordered(column):
        return found.assign(effect=correlations[0], highest=None)
    adjusted = 1 - (1 - explained) * (count - 1) / (count - size - 1)
    highest = ranks.groupby(column.to_numpy(), sort=False).mean().idxmax()
    return found.assign(effect=np.sqrt(adjusted.clip(0)), highest=highest.to_numpy(object))


def _inflation(design: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Bartlett's sum over lags of the two autocorrelations: how many rows count as one."""
    of_design, of_factors = (
        np.abs(np.fft.fft(part, 2 * len(part), axis=0)) ** 2 for part in (design, unit)
    )
    return (of_design.mean(1) @ of_factors / len(of_factors)).clip(1)
