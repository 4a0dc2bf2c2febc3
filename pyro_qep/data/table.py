"""A standardised view of a table that is read a batch at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse

from .rows import EXTRA, Rows

_BLOCK_CELLS = 2**21


def read(source: Any, index: slice | np.ndarray) -> np.ndarray:
    """Some rows of an array, a memory map or a CSR matrix, as a dense array."""
    block = source[index]
    return block.toarray() if sparse.issparse(block) else np.asarray(block)


def blocks(n_rows: int, width: int, cells: int = _BLOCK_CELLS) -> Iterator[slice]:
    step = max(cells // width, 1)
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def column_ranges(source: Any) -> tuple[np.ndarray, np.ndarray]:
    low = high = np.full(source.shape[1], np.nan)
    for part in blocks(*source.shape):
        block = read(source, part)
        low, high = np.fmin(low, np.fmin.reduce(block)), np.fmax(high, np.fmax.reduce(block))
    return low, high


def column_moments(source: Any, ranges: Any = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count, mean and standard deviation of each column's observed cells; 0 where there are none.

    The columns are first mapped onto [0, 1], so that huge or tiny values can be squared and a
    constant column has a deviation of exactly 0.
    """
    low, high = ranges or column_ranges(source)
    low, span = np.nan_to_num(low), np.nan_to_num(high - low)
    count, first, second = np.zeros((3, source.shape[1]))
    for part in blocks(*source.shape):
        block = (read(source, part) - low) / np.where(span > 0, span, 1)
        missing = np.isnan(block)
        block[missing] = 0
        count += len(block) - missing.sum(0)
        first += block.sum(0)
        second += np.einsum("ij,ij->j", block, block)
    mean, square = first / np.maximum(count, 1), second / np.maximum(count, 1)
    return count, low + span * mean, span * np.sqrt(np.maximum(square - mean**2, 0))


def _as_values(name: str, side: torch.Tensor) -> bool:
    """Whether side information takes the dtype of the cells. Times and exposures keep their own."""
    return side.is_floating_point() and (side.dim() > 1 or name.startswith(EXTRA))


@dataclass(frozen=True)
class Table:
    source: Any  # [N, D] in the user's units, with NaN in the gaps
    center: np.ndarray  # [D]
    scale: np.ndarray  # [D]
    side: dict[str, np.ndarray] = field(default_factory=dict)  # [N, ...] each, already encoded
    gaps: bool | None = None  # None: look in each batch

    def __len__(self) -> int:
        return self.source.shape[0]

    @property
    def n_columns(self) -> int:
        return self.source.shape[1]

    @property
    def cells(self) -> np.ndarray:
        """All of them, as a dense array."""
        return read(self.source, slice(None))

    def empty_rows(self) -> np.ndarray:
        """A mask of the rows with no observed cell."""
        if self.gaps is False:
            return np.zeros(len(self), bool)
        parts = blocks(*self.source.shape)
        return np.concatenate([np.isnan(read(self.source, part)).all(1) for part in parts])

    @cached_property
    def missing(self) -> torch.Tensor | None:
        """The share of each column that is missing, if the table is known to have gaps."""
        if not self.gaps:
            return None
        parts = (np.isnan(read(self.source, part)).sum(0) for part in blocks(*self.source.shape))
        return torch.tensor(sum(parts) / len(self))

    def subset(self, index: np.ndarray) -> "Table":
        side = {name: part[index] for name, part in self.side.items()}
        return replace(self, source=self.source[index], side=side)

    def rows(self, index: slice | np.ndarray, like: torch.Tensor, size: int = 0) -> Rows:
        """Standardise in float64, then move to the dtype and device of ``like``.

        :param size: of the batch that these rows are one worker's share of.
        """
        values = torch.from_numpy(np.subtract(read(self.source, index), self.center, order="C"))
        values = values.div_(torch.tensor(self.scale))
        found = Rows.of(
            values.to(like), math.isnan(values.sum()) if self.gaps is None else self.gaps
        )
        side = {
            name: torch.tensor(part[index], device=like.device) for name, part in self.side.items()
        }
        side = {
            name: part.to(like) if _as_values(name, part) else part for name, part in side.items()
        }
        place = index if isinstance(index, slice) else torch.from_numpy(index).to(like.device)
        return Rows(found.values, found.observed, side, place, size, len(self))
