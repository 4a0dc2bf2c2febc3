"""What must not matter to a fit: the order of the rows, and columns that never vary."""

import numpy as np

from .table import Table, column_moments, read

MOST_CELLS = 2**22  # A larger table is not copied, and is read in the order that it has.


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


def constant_columns(table: Table) -> list[int]:
    """Those with one value, in most rows. Their noise of 0 would pull q down for all columns."""
    count, _, spread = column_moments(table.source)
    return np.flatnonzero((spread == 0) & (2 * count > len(table))).tolist()
