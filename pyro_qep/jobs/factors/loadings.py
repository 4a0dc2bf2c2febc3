"""How strongly each column depends on each factor."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .space import Space


@dataclass(frozen=True)
class Loadings:
    """Each is [D, K]. For a linear map the first two are factor analysis's pattern matrix."""

    signed: np.ndarray  #: the root mean square slope, with the trend's sign
    trends: np.ndarray  #: the mean slope
    variances: np.ndarray  #: a column's decoded variance, shared out by its squared loadings

    @classmethod
    def of(cls, space: Space, turn: np.ndarray) -> Self:
        """For the factors ``turn @ z``."""
        by_column = space.decoder.by_column
        slopes = np.tensordot(np.linalg.inv(turn).T, space.slopes, 1)
        squares = by_column(np.square(slopes).mean(1).T)
        trends = by_column(slopes.mean(1).T)
        trends[list(space.decoder.levels)] = 0
        # The scores are posterior means, which vary less than the factors do.
        doubts = np.square(space.decoder.fit.embedding[1]).mean(0)
        stretch = 1 + doubts @ np.square(space.whitener @ turn.T)
        variances = by_column(space.outputs.var(0))[:, None] * stretch
        # A wavy column's slopes overstate how far it moves, so they are scaled to its variance.
        steepness = by_column(np.square(space.slopes).mean(1).sum(0))[:, None]
        scale = np.sqrt(variances / steepness.clip(1e-300))
        signed = np.where(trends < 0, -scale, scale) * np.sqrt(squares)
        parts = squares / squares.sum(1, keepdims=True).clip(1e-300)
        return cls(signed, scale * trends, variances * parts)

    def shares(self, total: float, columns: list[int] | slice = slice(None)) -> np.ndarray:
        """[K], of some columns, whose variances add up to ``total``."""
        found = self.variances[columns].sum(0)
        return found / max(total, found.sum(), 1e-300)
