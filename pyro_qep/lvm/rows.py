"""Some rows of a table, with what the bounds need to know about them."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor


@dataclass
class Rows:
    values: Tensor  # [n, D], with 0 in the gaps
    observed: Tensor | None = None  # [n, D] of ones and zeros; None when there are no gaps
    covariates: Tensor | None = None  # [n, C]
    prior_mean: Tensor | None = None  # [n, Q]
    prior_std: Tensor | None = None  # [n, Q]
    basis: Tensor | None = None  # [R, D], orthonormal. W is then kept in its span.
    _projection: tuple[Tensor, Tensor] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, table: Tensor, *side: Tensor | None, gaps: bool | None = None) -> "Rows":
        """Fill the NaNs, then mask them: a masked NaN would still poison gradients."""
        if not (table.isnan().any() if gaps is None else gaps):
            return cls(table, None, *side)  # type: ignore[arg-type]
        missing = table.isnan()
        return cls(table.masked_fill(missing, 0), (~missing).to(table.dtype), *side)  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Tensor) -> "Rows":
        parts = self.observed, self.covariates, self.prior_mean, self.prior_std
        subset = Rows(self.values[index], *(None if p is None else p[index] for p in parts))  # type: ignore[arg-type]
        if self._projection is not None:
            subset._projection = self._projection[0], self._projection[1][index]
        return subset

    @cached_property
    def count(self) -> int | Tensor:
        """Observed cells in each row."""
        return self.values.size(-1) if self.observed is None else self.observed.sum(-1).double()

    @cached_property
    def squares(self) -> Tensor:
        return torch.linalg.vector_norm(self.values, dim=-1).square()

    @cached_property
    def scores(self) -> Tensor:
        """The values in the basis, [n, R], or as they are where there is none."""
        return self.values if self.basis is None else self.values @ self.basis.T

    def project(self, mean: Tensor) -> Tensor:
        """Y W^T, [n, F]. The last result is kept, as the next step starts by asking for it."""
        if self._projection is None or self._projection[0] is not mean:
            narrow = mean.to(self.values.dtype)
            narrow = narrow if self.basis is None else narrow @ self.basis.T
            self._projection = mean, self.scores @ narrow.T
        return self._projection[1]
