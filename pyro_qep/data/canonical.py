"""What must not matter to a fit: the rows' order, copies of a row, and columns that never vary."""

from dataclasses import replace

import numpy as np
import pandas as pd

from .by_row import bursts
from .table import Table, blocks, column_moments, read

MOST_CELLS = 2**22  # A larger table is not copied, and is read in the order that it has.
_JUDGED_ROWS = 5000


def row_order(table: Table) -> np.ndarray:
    """A fixed shuffle of the rows sorted by a checksum, which the columns' order and units keep.

    Sorted, like rows would be adjacent, and on oil flow that costs 0.8 nats a row.
    """
    if len(table) * table.n_columns > MOST_CELLS or "time" in table.side:
        return np.arange(len(table))
    cells = (read(table.source, slice(None)) - table.center) / table.scale
    sums = np.nan_to_num(np.sin(cells), nan=0.5).sum(1)
    for part in table.side.values():
        sums += np.sin(1.0 * part).reshape(len(table), -1).sum(1)
    return np.random.default_rng(0).permutation(np.argsort(sums.round(9), kind="stable"))


def _keys(table: Table) -> np.ndarray:
    """A 64-bit hash of each row with its side information. Times a moment apart are one time."""
    found = []
    if "time" in table.side:
        moments = bursts(table.side["time"], table.side["sequence"])
        table = replace(table, side=table.side | {"time": moments})
    for part in blocks(*table.source.shape):
        parts = [read(table.source, part), *(side[part] for side in table.side.values())]
        cells = np.hstack([one.reshape(len(one), -1) for one in parts], dtype=float)
        bits = np.nan_to_num(cells + 0, copy=False, nan=np.inf).view(np.uint64)  # -0 is 0.
        odd = np.random.default_rng(0).integers(2**63, size=bits.shape[1], dtype=np.uint64) * 2 + 1
        for shift in (32, 29):
            bits ^= bits >> shift
            bits *= odd
        found.append((bits ^ bits >> 32).sum(1))
    return np.concatenate(found)


def _coarse(distinct: Table) -> bool:
    """Whether chance alone would tie some of these rows, if the columns were independent."""
    some = np.arange(0, len(distinct), -(-len(distinct) // _JUDGED_ROWS))
    parts = [read(distinct.source, some), *(side[some] for side in distinct.side.values())]
    log_ties = np.log(len(distinct) ** 2 / 2)
    for column in np.hstack([one.reshape(len(some), -1) for one in parts]).T:
        log_ties += np.log(np.square(np.unique(column, return_counts=True)[1] / len(some)).sum())
        if log_ties < 0:
            return False
    return True


def without_copies(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The rows to learn from, and for each row the place among those of one that equals it.

    Copies are no independent readings, and would let the noise vanish. In a coarse table ties are
    the data, so only a repeat of the whole table is taken out.
    """
    _, first, group, counts = np.unique(_keys(table), True, True, True)
    if len(first) == len(table):
        return np.arange(len(table)), np.arange(len(table))
    wanted = counts // np.gcd.reduce(counts) if _coarse(table.subset(first)) else counts**0
    rank = pd.Series(group).groupby(group).cumcount().to_numpy()
    kept = rank < wanted[group]
    stand_in = np.where(kept, np.arange(len(table)), first[group])
    return np.flatnonzero(kept), (kept.cumsum() - 1)[stand_in]


def constant_columns(table: Table) -> list[int]:
    """Those with one value, in most rows. Their noise of 0 would pull q down for all columns."""
    count, _, spread = column_moments(table.source)
    return np.flatnonzero((spread == 0) & (2 * count > len(table))).tolist()
