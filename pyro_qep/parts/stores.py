"""Where each row's guide comes from: stored numbers, or a network of its values."""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from ..data.rows import Rows

_WIDTH = 128
_TAUGHT_ROWS = 4000


class Stored(nn.Module):
    """A mean and a log standard deviation for each training row and axis."""

    def __init__(self, n_rows: int, n_axes: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.loc = nn.Parameter(torch.zeros(n_rows, n_axes, dtype=dtype))
        self.log_scale = nn.Parameter(torch.zeros_like(self.loc))

    def forward(self, rows: Rows) -> Tensor:
        part = slice(None) if rows.index is None else rows.index
        return torch.cat([self.loc[part], self.log_scale[part]], -1)

    def by_row(self) -> list[Tensor]:
        """The parameters that have a line for each row."""
        return [self.loc, self.log_scale]

    def by_axis(self) -> list[Tensor]:
        """Views [..., Q] of what is kept for each axis: of means and of spreads, in turn."""
        return [self.loc.data, self.log_scale.data]

    def amortised(self, rows: Rows) -> Tensor | None:
        """``local`` for new rows, if it takes no optimisation."""
        return None

    def teaching(self, own: slice, n_rows: int) -> list[np.ndarray]:
        """The batches of rows, out of a worker's ``own``, that ``assign`` should be shown."""
        index = np.arange(own.start, own.stop)
        return np.array_split(index, len(index) // _TAUGHT_ROWS + 1)

    def assign(self, rows: Rows, local: Tensor) -> None:
        part = slice(None) if rows.index is None else rows.index
        self.loc.data[part], self.log_scale.data[part] = local.to(self.loc).chunk(2, -1)


class Encoder(nn.Module):
    """A linear map plus two hidden layers, from a row to [mean, log standard deviation].

    Its inputs are the values, which cells are missing, and the covariates.
    """

    learning_rate = 2e-3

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
        inputs = rows.values.to(self.first)
        if n_covariates := len(self.first) - len(self.gaps):
            average = inputs.new_zeros(len(rows), n_covariates)
            inputs = torch.cat([inputs, rows.side.get("covariates", average).to(inputs)], -1)
        hidden = torch.addmm(self.hidden_bias[0], inputs, self.first)
        if rows.observed is not None:
            hidden = hidden + (1 - rows.observed).to(inputs) @ self.gaps
        return inputs, silu(torch.addmm(self.hidden_bias[1], silu(hidden), self.second))

    def forward(self, rows: Rows) -> Tensor:
        inputs, hidden = self._layers(rows)
        return torch.addmm(self.bias, hidden, self.last) + inputs @ self.direct

    def by_row(self) -> list[Tensor]:
        return []

    def by_axis(self) -> list[Tensor]:
        return [
            half for part in (self.last, self.direct, self.bias) for half in part.data.chunk(2, -1)
        ]

    def amortised(self, rows: Rows) -> Tensor:
        return copy.deepcopy(self).to(rows.values)(rows)

    def teaching(self, own: slice, n_rows: int) -> list[np.ndarray]:
        return [np.linspace(0, n_rows - 1, min(n_rows, _TAUGHT_ROWS)).astype(int)]

    @torch.no_grad()
    def assign(self, rows: Rows, local: Tensor) -> None:
        """Fit the output layer to ``local`` by ridge regression."""
        design = torch.cat(self._layers(rows), -1).double()
        centre = design.mean(0)
        design = design - centre
        gram = design.T @ design
        gram.diagonal().add_(1e-2 * len(design))
        solution = torch.linalg.solve(gram, design.T @ local.double())
        self.direct.copy_(solution[:-_WIDTH])
        self.last.copy_(solution[-_WIDTH:])
        self.bias.copy_(local.mean(0) - centre @ solution)
