"""Rows as a frame of the noise sees them, which takes work where gaps meet correlations.

With the precision P = T^T T, a row's squared radius over its observed cells is the least that the
whole row's can be, and the gaps m then hold their conditional means, -P_mm^-1 (P e)_m. So the gaps
are filled, and the row is treated as complete. Counting f's variance in all columns only lowers
the bound.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ...data.rows import Rows
from ..marginal import Marginal

#: Of a direction in which the columns are exactly collinear. Below it, rounding would show.
LEAST_VARIANCE = 1e-10


class Seen:
    """Complete rows, or rows whose columns are independent, so that a mask will do."""

    def __init__(self, frame: Any, rows: Rows) -> None:
        self.frame, self.rows = frame, rows
        self.mask = rows.observed  # of the columns of f that count
        self.whole = rows.observed is None  # whether ``targets`` can be taken as complete rows

    @cached_property
    def _encoded(self) -> Rows:
        values = self.frame.encode(self.rows.values)
        if values is self.rows.values:
            return self.rows
        encoded = self.rows.holding(values, self.mask)
        if self.rows.basis is not None:
            encoded.basis, encoded.scores = self.frame.encode(self.rows.basis), self.rows.scores
        return encoded

    def _total(self, columns: Tensor | float) -> Any:
        if not isinstance(columns, Tensor):
            return columns * self.rows.count
        return (
            columns.sum() if self.rows.observed is None else self.rows.observed.double() @ columns
        )

    @cached_property
    def log_det(self) -> Tensor | float:
        """Half the log determinant of the observed block of (T^T T)^-1."""
        variances = self.frame.variances()
        if self.rows.observed is None or not isinstance(variances, Tensor):
            return 0.0
        return self._total(variances.log()) / 2

    @cached_property
    def _precision(self) -> Any:
        return self._total(self.frame.precisions())

    def floor(self, least: float) -> Any:
        """What a variance of ``least`` in each observed cell adds to a row's squares."""
        return least * self._precision

    def targets(self, f: Marginal) -> Rows:
        """The rows in f's coordinates."""
        return self._encoded

    def squares(self, f: Marginal) -> Tensor:
        """E |T (y - signal)|^2, [..., n]."""
        return f.squares(self._encoded, self.frame.gains)

    def residual(self, mean: Tensor) -> Tensor:
        """The targets less a mean of f; 0 where they do not count."""
        return self.rows.masked(self._encoded.values - mean)

    def fill(self, errors: Tensor) -> Tensor:
        """Noise [..., n, D] in the table's columns, with its conditional means in the gaps."""
        return self.rows.masked(errors)

    def variances(self) -> Tensor | float:
        """The noise's conditional variance in each gap, over sigma^2."""
        return self.frame.variances()

    def unseen(self, size: int) -> Tensor:
        """The sum over rows of the gaps' conditional covariance: its diagonal, or all of it."""
        if self.rows.observed is None:
            return self.rows.values.new_zeros(size, dtype=torch.float64)
        return ((1 - self.rows.observed) * self.variances()).sum(0).double()

    def restriction(self) -> Callable[[Tensor], Tensor] | None:
        mask = None if self.mask is None else self.mask[:, None]
        return None if mask is None else mask.mul


class FewGaps(Seen):
    """Independent columns, at a cost that follows the gaps: whole rows' sums, less those cells.

    The natural step is one of EM: it takes the gaps to hold f's present mean.
    """

    def __init__(self, frame: Any, rows: Rows) -> None:
        super().__init__(frame, rows)
        self.cells = rows.keep("cells", None, lambda: torch.where(torch.as_tensor(self.mask) == 0))
        self.whole, self._zeros = True, copy(self._encoded)
        self._zeros.observed = None

    def squares(self, f: Marginal) -> Tensor:
        (row, column), gain = self.cells, self.frame.gains
        extra = f.mean_at(row, column).square() + f.variance_at(row, column)
        extra = extra if gain is None else extra * gain[column].to(extra)
        return f.squares(self._zeros, gain).index_add(0, row, extra, alpha=-1).clamp(min=0)

    def targets(self, f: Marginal) -> Rows:
        (row, column), filled, mean = self.cells, copy(self._zeros), f.mean_at(*self.cells)
        if self.rows.basis is None:
            return filled.holding(filled.values.index_put(self.cells, mean))
        mean = mean * self.frame.decode(torch.ones_like(filled.values[:1]))[0, column]
        filled.scores = filled.scores.index_add(0, row, mean[:, None] * self.rows.basis.T[column])
        return filled


class _Filled(Seen):
    def __init__(self, frame: Any, rows: Rows) -> None:
        super().__init__(frame, rows)
        self.mask, self.missing = None, 1 - rows.masked(torch.ones_like(rows.values))
        self.whole = True

    def residual(self, mean: Tensor) -> Tensor:
        with torch.no_grad():  # The fill is a minimum, so no gradient flows through it.
            signal = self.frame.decode(mean)
            targets = self.frame.encode(signal + self.fill(self.rows.values - signal))
        return targets - mean

    def targets(self, f: Marginal) -> Rows:
        return self.rows.holding(f.mean + self._last_residual(f))

    def _last_residual(self, f: Marginal) -> Tensor:
        if f.a.requires_grad:
            return self.residual(f.mean)
        return self.rows.keep("residual", f, lambda: self.residual(f.mean))

    def squares(self, f: Marginal) -> Tensor:
        gain = self.frame.gains
        return self._last_residual(f).square() @ gain.to(f.a.dtype) + f.total_variance(gain)

    def restriction(self) -> Callable[[Tensor], Tensor]:
        def restrict(change: Tensor) -> Tensor:
            return self.frame.encode(
                self.fill(self.frame.decode(change.transpose(0, 1)))
            ).transpose(0, 1)

        return restrict


class DenseRows(Seen):
    def floor(self, least: float) -> Any:
        """The floor is a share of the signal's variance in each direction, not in each cell."""
        share = self.rows.count / len(self.frame.gain)
        return least * self.frame.gain.sum() * share + LEAST_VARIANCE * self._precision


class DenseGaps(_Filled, DenseRows):
    """Each row's P_mm is inverted once. Rows with about as many gaps are padded into one batch."""

    def __init__(self, frame: Any, rows: Rows) -> None:
        super().__init__(frame, rows)
        matrix, counts = frame.matrix.T @ frame.matrix, self.missing.sum(-1)
        self.matrix, self.batches = matrix, []
        self.log_det = matrix.new_zeros(len(rows))
        sizes = (1.5 * counts.log2()).ceil()
        for size in sizes[counts > 0].unique():
            (which,) = (sizes == size).nonzero(as_tuple=True)
            real, columns = self.missing[which].topk(int(counts[which].max()))
            pairs = (real[:, :, None] * real[:, None]).double()
            block = matrix[columns[:, :, None], columns[:, None]] * pairs + (1 - real).diag_embed()
            tril = torch.linalg.cholesky(block)
            self.log_det[which] = tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)
            inverse = torch.cholesky_inverse(tril) * pairs
            self.batches.append((which[:, None], columns, inverse.contiguous()))

    def fill(self, errors: Tensor) -> Tensor:
        errors = self.rows.masked(errors)
        flat = errors.reshape(-1, *errors.shape[-2:]).double()
        pull, shift = flat @ self.matrix, torch.zeros_like(flat)
        for which, columns, inverse in self.batches:
            shift[:, which, columns] = (
                pull[:, which, columns].transpose(0, 1) @ inverse
            ).transpose(0, 1)
        return (flat - shift).view(errors.shape).to(errors)

    def variances(self) -> Tensor:
        found = torch.zeros_like(self.missing)
        for which, columns, inverse in self.batches:
            found[which, columns] = inverse.diagonal(dim1=-2, dim2=-1).to(found)
        return found

    def unseen(self, size: int) -> Tensor:
        total = self.matrix.new_zeros(size * size, dtype=torch.float64)
        for _, columns, inverse in self.batches:
            places = columns[:, :, None] * size + columns[:, None]
            total.index_add_(0, places.flatten(), inverse.flatten())
        return total.view(size, size)


class LowRankGaps(_Filled):
    """The noise is scale * (L z + white). A row's factors z follow from its observed cells."""

    def __init__(self, frame: Any, rows: Rows) -> None:
        super().__init__(frame, rows)
        loadings = frame.directions * (frame.stretch.square() - 1).sqrt()
        (self.which,) = self.missing.any(-1).nonzero(as_tuple=True)
        self.seen, rank = 1 - self.missing[self.which], loadings.size(1)
        self.pairs = (loadings[:, :, None] * loadings[:, None]).flatten(1)
        inner = (self.seen.double() @ self.pairs).view(-1, rank, rank)
        inner.diagonal(dim1=-2, dim2=-1).add_(1)
        tril = torch.linalg.cholesky(inner)
        self.log_det = loadings.new_zeros(len(rows))
        self.log_det[self.which] = tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)
        self.log_det[self.which] += self.seen.double() @ frame.scale.log()
        self.inverse = torch.cholesky_inverse(tril).to(rows.values).contiguous()
        self.loadings, self.scale = loadings.to(rows.values), frame.scale.to(rows.values)

    def fill(self, errors: Tensor) -> Tensor:
        errors = self.rows.masked(errors)
        flat = errors.reshape(-1, *errors.shape[-2:])
        pull = (flat[:, self.which] / self.scale @ self.loadings).transpose(0, 1)
        shift = (pull @ self.inverse).transpose(0, 1) @ self.loadings.T * self.scale
        return flat.index_add(1, self.which, shift * (1 - self.seen)).view(errors.shape)

    def variances(self) -> Tensor:
        found = torch.ones_like(self.missing)
        found[self.which] += self.inverse.flatten(1) @ self.pairs.T.to(found)
        return found * self.scale.square()
