"""A mapping whose kernel sees the covariates, so that their effect can differ between rows."""

from typing import Any

import torch
from torch import Tensor

from ..data.rows import Rows
from .mapping import SparseMapping, spread_out

_LENGTHSCALE = 2.5  # at the start. Two levels are sqrt(2) apart.


class CovariateMapping(SparseMapping):
    """f(x, c), for the latents x and covariates c. The linear effects of c stay beside it."""

    interacts = True

    def __init__(self, n_inputs: int, n_outputs: int, *, n_covariates: int, **options: Any) -> None:
        super().__init__(n_inputs + n_covariates, n_outputs, n_covariates=n_covariates, **options)
        self.n_inputs = n_inputs

    def inputs(self, X: Tensor, rows: Rows | None) -> Tensor:
        return torch.cat([X, self.covariates(rows, X).expand(*X.shape[:-1], -1)], -1)

    @torch.no_grad()
    def start_at(self, X: Tensor, lengthscale: Tensor, rows: Rows | None = None) -> None:
        lengthscale = torch.nn.functional.pad(
            lengthscale, (0, self.n_covariates), value=_LENGTHSCALE
        )
        if self.permutable and self.kernel.log_lengthscale.requires_grad:
            self.kernel.log_lengthscale.copy_(lengthscale.log())
        if self.inducing.requires_grad:
            self.inducing.copy_(spread_out(self.inputs(X, rows), lengthscale, self.inducing))
