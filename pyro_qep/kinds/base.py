"""What a kind of column must know. The base class is the continuous kind."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from ..parts import Likelihood


@dataclass(frozen=True)
class Kind:
    """Numbers, which are standardised and get q-exponential noise. There is one for each column."""

    name: ClassVar[str] = "continuous"
    rule: ClassVar[str] = ""  #: that ``refuses`` holds a value to
    levels: tuple[Any, ...] | None = None

    @property
    def raw(self) -> bool:
        """Whether its likelihood takes the encoded values as they are, not standardised."""
        return False

    @property
    def group(self) -> Hashable:
        """Columns of one view and one group share a layer."""
        return self.name

    @classmethod
    def recognises(cls, column: pd.Series) -> bool:
        """Whether ``likelihood="auto"`` takes the column for this kind."""
        return True

    @classmethod
    def learn(cls, column: Callable[[], pd.Series]) -> Self:
        return cls()

    def encode(self, column: pd.Series) -> Any:
        """Numbers, with NaN for a gap."""
        return column

    def lacks(self, column: pd.Series) -> np.ndarray:
        """Which cells hold a level that is not among ``levels``."""
        return np.zeros(len(column), bool)

    def refuses(self, block: np.ndarray) -> np.ndarray | None:
        """Which of some encoded cells cannot be, if any might not."""
        return None

    def nearest(self, values: np.ndarray) -> np.ndarray:
        """The encoded values closest to these that a cell could hold."""
        return values

    def spread(self, chances: np.ndarray) -> np.ndarray:
        """The root mean square error of the likeliest level, from each level's chance [n, L]."""
        raise NotImplementedError

    def decode(self, values: np.ndarray, dtype: Any) -> Any:
        return values

    def likelihood(self, group: Sequence[Any], noise: Callable[[int], Likelihood]) -> Likelihood:
        """For a group of columns, of which this is the first. ``noise`` makes the usual one."""
        return noise(len(group))
