"""Rubin's rules."""

import numpy as np
import pandas as pd
from scipy import stats

from ...data.arrays import TableLike, to_numpy


def pool(
    estimates: TableLike, variances: TableLike, *, df: float = np.inf, level: float = 0.95
) -> pd.DataFrame:
    """Combine the analyses of several completed tables, with a line for each quantity.

    :param estimates: for each table a number, an array or a named series.
    :param variances: their squared standard errors, in the same shape.
    :param df: the degrees of freedom of one analysis, such as its rows less its coefficients.
        Barnard and Rubin's correction for small samples uses it.
    :param level: of the interval from ``lower`` to ``upper``.
    :return: also ``estimate``, ``std_error``, ``df``, the ``p_value`` against 0, and the fraction
        of ``missing_information``.
    """
    found = _frame(estimates)
    within = _frame(variances)
    named = not any(isinstance(part.columns, pd.RangeIndex) for part in (found, within))
    if found.shape != within.shape or (named and set(found) != set(within)):
        raise ValueError("estimates and variances must have the same shape and names")
    within = within[found.columns] if named else within.set_axis(found.columns, axis=1)
    count = len(found)
    if count < 2:
        raise ValueError(f"pooling needs the estimates of at least 2 tables, not {count}")
    if not np.isfinite(np.r_[found, within]).all() or (within < 0).any(axis=None):
        raise ValueError("estimates must be finite, and variances finite and not negative")
    if not (df > 0 and 0 < level < 1):
        raise ValueError(f"df must be positive and level between 0 and 1, not {df} and {level}")
    mean = found.mean()
    added = (1 + 1 / count) * found.var()
    total = within.mean() + added
    share = (added / total).fillna(0)
    error = np.sqrt(total)
    observed = df * (1 - 2 / (df + 3)) * (1 - share) if np.isfinite(df) else np.inf
    # With no variance within, that rule would leave no freedom, where the tables have their own.
    freedom = (1 / (share**2 / (count - 1) + 1 / observed)).where(share < 1, count - 1)
    half = stats.t.ppf((1 + level) / 2, freedom) * error
    columns = {"estimate": mean, "std_error": error, "df": freedom}
    columns |= {"lower": mean - half, "upper": mean + half}
    columns |= {"p_value": 2 * stats.t.sf((mean / error).abs().fillna(0), freedom)}
    return pd.DataFrame(columns | {"missing_information": share + 2 * (1 - share) / (freedom + 3)})


def _frame(given: TableLike) -> pd.DataFrame:
    """A line for each table. Its numbers may be any library's series, or a frame of one line."""
    if not isinstance(given, list | tuple):
        return pd.DataFrame(to_numpy(given)).astype(float)
    lines = [to_numpy(line) for line in given]
    lines = [line.squeeze(axis=0) if isinstance(line, pd.DataFrame) else line for line in lines]
    return pd.DataFrame(lines).reset_index(drop=True).astype(float)
