"""Columns of counts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..data.table import read
from ..parts import Counts, Likelihood
from .base import Kind

LARGEST = 2**24  # float32 holds each whole number up to here
FEWEST_FOR_TOTALS = 5  # columns. The total of fewer is data, not depth.


def is_count_matrix(source: Any) -> bool:
    """Many columns of whole numbers, with many zeros and no common ceiling as images have."""
    values = read(source, slice(0, None, max(source.shape[0] * source.shape[1] // 10**6, 1)))
    values = np.nan_to_num(values.astype(float))
    whole = values.min() >= 0 and (values == values.round()).all()
    capped = (values.max(0) == values.max()).mean() > 0.2
    return bool(values.shape[1] >= 10 and whole and (values == 0).mean() > 0.1 and not capped)


class Count(Kind):
    name = "counts"
    rule = f"a count is a whole number from 0 to {LARGEST:,}"
    raw = True

    @classmethod
    def recognises(cls, column: pd.Series) -> bool:
        """Skewed whole numbers that start at 0 and, if they are few, thin out at the top."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            return False
        numbers, count = column.dropna().to_numpy(float), column.nunique()
        if count <= 4 or numbers.min() != 0 or (numbers % 1).any():
            return False
        open_ended = count > 7 or np.mean(numbers == numbers.max()) < 0.03
        skewed = np.mean(numbers == 0) > 0.01 and numbers.max() > 2.4 * numbers.mean()
        return bool(open_ended and skewed)

    def refuses(self, block: np.ndarray) -> np.ndarray:
        block = np.nan_to_num(block)
        return (block < 0) | (block > LARGEST) | (block != block.round())

    def nearest(self, values: np.ndarray) -> np.ndarray:
        return values.round()

    def likelihood(self, group: Sequence[Any], noise: Any) -> Likelihood:
        return Counts(len(group), totals=len(group) >= FEWEST_FOR_TOTALS)
