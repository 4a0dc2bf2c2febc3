"""A network that gives a row's guide from its values."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from .rows import Rows

_WIDTH = 128


class Encoder(nn.Module):
    """A linear map plus two hidden layers, from a row to [mean, log standard deviation].

    Its inputs are the values, which cells are missing, and the covariates.
    """

    def __init__(
        self, n_columns: int, n_covariates: int, n_components: int, dtype: torch.dtype
    ) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(0)

        def weights(inputs: int, outputs: int, gain: float) -> nn.Parameter:
            values = torch.randn(inputs, outputs, generator=generator, dtype=dtype)
            return nn.Parameter(values * gain / math.sqrt(inputs))

        n_inputs, n_outputs = n_columns + n_covariates, 2 * n_components
        self.first, self.gaps = weights(n_inputs, _WIDTH, 1), weights(n_columns, _WIDTH, 0)
        self.second = weights(_WIDTH, _WIDTH, 1.5)
        self.last, self.direct = weights(_WIDTH, n_outputs, 0), weights(n_inputs, n_outputs, 0)
        self.hidden_bias = weights(2, _WIDTH, 0.5)
        self.bias = nn.Parameter(torch.zeros(n_outputs, dtype=dtype))

    def _layers(self, rows: Rows) -> tuple[Tensor, Tensor]:
        inputs = rows.values
        if rows.covariates is not None:
            inputs = torch.cat([inputs, rows.covariates], -1)
        hidden = torch.addmm(self.hidden_bias[0], inputs, self.first)
        if rows.observed is not None:
            hidden = hidden + (1 - rows.observed) @ self.gaps
        return inputs, silu(torch.addmm(self.hidden_bias[1], silu(hidden), self.second))

    def forward(self, rows: Rows) -> Tensor:
        inputs, hidden = self._layers(rows)
        return torch.addmm(self.bias, hidden, self.last) + inputs @ self.direct

    @torch.no_grad()
    def regress(self, rows: Rows, targets: Tensor) -> None:
        """Fit the output layer to ``targets`` by ridge regression."""
        design = torch.cat(self._layers(rows), -1).double()
        centre = design.mean(0)
        design = design - centre
        gram = design.T @ design
        gram.diagonal().add_(1e-2 * len(design))
        solution = torch.linalg.solve(gram, design.T @ targets.double())
        self.direct.copy_(solution[:-_WIDTH])
        self.last.copy_(solution[-_WIDTH:])
        self.bias.copy_(targets.mean(0) - centre @ solution)
