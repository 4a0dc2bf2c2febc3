"""Which rows are held out together: copies always, and neighbours if the rows are a series."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from ...data import canonical
from ...data.table import Table
from .columns import sorted_by_one

FOLDS = 3
_NEAR = 0.1  # A row's near copies are this much nearer to it than any other row is.
_MOST_NEAR, _SHADOW = 12, 6  # They are sought among so many neighbours, in so many directions.
_COMMON = 0.05, 10  # A row with this share of the table, and so many copies, will come again.
_FEWEST_ROWS = 30  # in which a series can be told
_COMPACT = 2 / 3
_LEAST_EXCESS, _STANDARD_ERRORS = 0.05, 3.5
_LAG = 5  # The correlation's decay is read between lag 1 and this.


def _points(table: Table) -> np.ndarray:
    """Its standardised cells, with NaN in the gaps, less what its covariates explain."""
    points = (table.cells - table.center) / table.scale
    if "covariates" not in table.side:
        return points
    causes = table.side["covariates"]
    return points - causes @ np.linalg.lstsq(causes, np.nan_to_num(points), rcond=None)[0]


def originals(table: Table) -> np.ndarray:
    """For each row, the one that stands for all its copies and near copies."""
    kept, back = canonical.without_copies(table)
    order = canonical.row_order(table.subset(kept))
    distinct = table.subset(kept[order])
    points = np.column_stack([np.nan_to_num(_points(distinct)), *distinct.side.values()])
    shadow = points @ np.random.default_rng(0).normal(size=(points.shape[1], _SHADOW))
    count = min(_MOST_NEAR, len(points) // FOLDS)
    if count < 3:
        return kept[back]
    apart, near = KDTree(shadow).query(shadow, range(2, count + 1))
    # Exact ties that are left belong to a coarse table, in which they are the data.
    step = (apart[:, :-1] < _NEAR * apart[:, 1:]) & (apart[:, :1] > 0)
    rows, places = np.logical_or.accumulate(step[:, ::-1], 1)[:, ::-1].nonzero()
    links = sparse.coo_array((np.ones(len(rows)), (rows, near[rows, places])), (len(points),) * 2)
    group = sparse.csgraph.connected_components(links, directed=False)[1]
    first = np.unique(group, return_index=True)[1]
    return kept[order[first[group]]][order.argsort()][back]


def common(copies: np.ndarray) -> np.ndarray:
    """A mask of the rows, such as an idle machine's, that every model must know as they are."""
    return copies >= max(_COMMON[0] * copies.sum(), _COMMON[1])


def is_series(table: Table) -> bool:
    """Whether a row tends to lie between its neighbours, next or next but one.

    Within a group the order means nothing, so of three rows the outer two are no further apart than
    the others. In a series they are. The widest triples, which span two groups, are left out.
    """
    if len(table) < _FEWEST_ROWS:
        return False
    points = np.nan_to_num(_points(table))
    found = []
    for lag in (1, 2):
        steps = points[lag:] - points[:-lag]
        inner = np.square(steps).sum(1)
        outer = np.square(steps[lag:] + steps[:-lag]).sum(1)
        total = outer + inner[lag:] + inner[:-lag]
        compact = (total > 0) & (total <= np.quantile(total, _COMPACT))
        found.append(3 * outer[compact] / total[compact] - 1)
    excess = np.concatenate(found)
    if len(excess) < _FEWEST_ROWS:
        return False
    error = excess.std() / len(excess) ** 0.5
    return bool(excess.mean() > max(_LEAST_EXCESS, _STANDARD_ERRORS * error))


def independent_rows(table: Table) -> float:
    """N over the columns' mean memory, which is (1 + r) / (1 - r) rows for an AR(1).

    Each column is taken as an AR(1) with white noise on top. A few slow ones count for much.
    """
    count = len(table)
    if count <= _LAG:
        return float(count)
    cells = np.ma.masked_invalid(_points(table))
    points = cells.anom(0) / cells.std(0)
    near, far = (1 - ((points[lag:] - points[:-lag]) ** 2).mean(0) / 2 for lag in (1, _LAG))
    follows = (near > _STANDARD_ERRORS / count**0.5).filled(False)
    near = near.data[follows]
    decay = (far.filled(0)[follows].clip(0) / near) ** (1 / (_LAG - 1))
    excess = 2 * near / (1 - decay).clip(2 / count)
    return float(max(count / (1 + excess.sum() / max((points.count(0) > 0).sum(), 1)), 1))


@dataclass(frozen=True)
class Deal:
    mixed: np.ndarray  # the rows that stand for their copies, shuffled
    fold: np.ndarray  # [N], the model that must not see each row, or -1 if all may
    copies: np.ndarray  # by row, how many each of those stands for
    independent: float  # how many independent rows a series is worth; infinite for other tables

    @classmethod
    def of(cls, table: Table, order: np.ndarray, timed: bool, seed: int) -> Self:
        """A series goes to the folds in three stretches, and another table at random."""
        original = originals(table)
        line = original[order][~table.empty_rows()[order]]
        line = line[np.sort(np.unique(line, return_index=True)[1])]
        if len(line) < FOLDS:
            raise ValueError(f"a detector needs at least {FOLDS} rows that differ, not {len(line)}")
        distinct = table.subset(line)
        series = timed or (is_series(distinct) and not sorted_by_one(distinct.cells))
        mixed = line[np.random.default_rng(seed).permutation(canonical.row_order(distinct))]
        fold = np.zeros(len(table), int)
        fold[line if series else mixed] = np.arange(len(line)) * FOLDS // len(line)
        copies = np.bincount(original, minlength=len(table))
        fold[common(copies)] = -1
        independent = independent_rows(distinct) if series else math.inf
        return cls(mixed, fold[original], copies, independent)
