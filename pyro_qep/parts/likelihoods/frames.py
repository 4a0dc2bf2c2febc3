"""The shape of the noise across columns, as coordinates in which it is white.

The noise has the covariance sigma^2 (T^T T)^-1, with det T = 1. In the coordinates T y, column j
of the signal is sqrt(gain_j) f_j. So f keeps one prior for all its columns, and a direction with
little signal takes little of it.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ...data.rows import Rows
from .gaps import DenseGaps, DenseRows, FewGaps, LowRankGaps, Seen


@dataclass(eq=False)
class Shared:
    """One variance for all columns: T = I."""

    kind = "shared"

    @property
    def gains(self) -> Tensor | None:
        return None

    def whiten(self, y: Tensor) -> Tensor:
        """T y for each row of [..., D]."""
        return y

    def color(self, white: Tensor) -> Tensor:
        return white

    def weigh(self, y: Tensor) -> Tensor:
        """T^T T y for each row. A diagonal T is its own transpose."""
        return self.whiten(self.whiten(y))

    def encode(self, y: Tensor) -> Tensor:
        """From the table's columns to f's."""
        white = self.whiten(y)
        return white if self.gains is None else white * self.gains.rsqrt().to(y.dtype)

    def decode(self, f: Tensor) -> Tensor:
        return self.color(f if self.gains is None else f * self.gains.sqrt().to(f.dtype))

    def variances(self) -> Tensor | float:
        """The diagonal of (T^T T)^-1."""
        return 1.0

    def precisions(self) -> Tensor | float:
        """The diagonal of T^T T."""
        return 1 / self.variances()

    def relative(self, variance: Tensor) -> Tensor:
        """Variances of f's columns, as each cell sees them beside noise of variance 1."""
        return variance if self.gains is None else variance * self.gains.to(variance.dtype)

    def decode_variance(self, variance: Tensor) -> Tensor:
        """Variances of the table's columns, from those of f's. At low rank, an approximation."""
        return self.relative(variance) * self.variances()

    def see(self, rows: Rows) -> Seen:
        return (FewGaps if rows.few_gaps else Seen)(self, rows)


@dataclass(eq=False)
class ByColumn(Shared):
    """T = diag(1 / scale)."""

    kind = "column"
    scale: Tensor
    gain: Tensor

    @property
    def gains(self) -> Tensor:
        return self.gain

    def whiten(self, y: Tensor) -> Tensor:
        return y / self.scale.to(y.dtype)

    def color(self, white: Tensor) -> Tensor:
        return white * self.scale.to(white.dtype)

    def variances(self) -> Tensor:
        return self.scale.square()


@dataclass(eq=False)
class LowRank(ByColumn):
    """T = (I + U diag(1 / stretch - 1) U^T) diag(1 / scale), with orthonormal U, [D, k]."""

    kind = "full"
    directions: Tensor
    stretch: Tensor

    def _along(self, y: Tensor, factor: Tensor) -> Tensor:
        directions = self.directions.to(y.dtype)
        return y + (y @ directions * (factor - 1).to(y.dtype)) @ directions.T

    def whiten(self, y: Tensor) -> Tensor:
        return self._along(super().whiten(y), 1 / self.stretch)

    def color(self, white: Tensor) -> Tensor:
        return super().color(self._along(white, self.stretch))

    def weigh(self, y: Tensor) -> Tensor:
        return super().whiten(self._along(self.whiten(y), 1 / self.stretch))

    def variances(self) -> Tensor:
        return super().variances() * (1 + self.directions.square() @ (self.stretch**2 - 1))

    def precisions(self) -> Tensor:
        return (1 + self.directions.square() @ (self.stretch**-2 - 1)) / super().variances()

    def see(self, rows: Rows) -> Seen:
        return Seen(self, rows) if rows.observed is None else LowRankGaps(self, rows)


@dataclass(eq=False)
class Dense(Shared):
    """Any T, [D, D]."""

    kind = "full"
    matrix: Tensor
    gain: Tensor

    @property
    def gains(self) -> Tensor:
        return self.gain

    @cached_property
    def inverse(self) -> Tensor:
        return torch.linalg.inv(self.matrix).contiguous()

    def whiten(self, y: Tensor) -> Tensor:
        return y @ self.matrix.T.to(y.dtype)

    def color(self, white: Tensor) -> Tensor:
        return white @ self.inverse.T.to(white.dtype)

    def weigh(self, y: Tensor) -> Tensor:
        return self.whiten(y) @ self.matrix.to(y.dtype)

    def variances(self) -> Tensor:
        return self.inverse.square().sum(1)

    def precisions(self) -> Tensor:
        return self.matrix.square().sum(0)

    def relative(self, variance: Tensor) -> Tensor:
        return super().relative(variance) @ (self.matrix.square() / self.precisions())

    def decode_variance(self, variance: Tensor) -> Tensor:
        return super().relative(variance) @ self.inverse.square().T

    def see(self, rows: Rows) -> Seen:
        return DenseRows(self, rows) if rows.observed is None else DenseGaps(self, rows)


Frame = Shared
