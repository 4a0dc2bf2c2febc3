"""Banded matrices over rows in time order, by LAPACK on the CPU, at a cost linear in the rows."""

from typing import Any

import numpy as np
import torch
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.linalg.lapack import dtbtrs
from torch import Tensor
from torch.nn.functional import pad


def shift(rows: Tensor, lag: int) -> Tensor:
    """Row t of [..., n, Q] becomes row t - lag, with zeros past the ends."""
    padded = pad(rows, (0, 0, max(lag, 0), max(-lag, 0)))
    return padded.narrow(-2, max(-lag, 0), rows.size(-2))


class Banded:
    """A positive definite P = L L^T, from ``bands[k, i]`` = P[i + k, i]."""

    def __init__(self, bands: Tensor) -> None:
        try:
            self.tril = cholesky_banded(bands.detach().cpu().numpy(), lower=True)
        except (ValueError, np.linalg.LinAlgError) as error:
            raise torch.linalg.LinAlgError(str(error)) from None

    def _applied(self, task: Any, vectors: Tensor) -> Tensor:
        columns = vectors.detach().reshape(-1, vectors.size(-1)).T.cpu().numpy()
        return torch.tensor(task(columns).T).to(vectors).view(vectors.shape)

    def solve(self, vectors: Tensor) -> Tensor:
        """P^-1 times each vector, with a gradient in the vectors."""
        return _Solve.apply(vectors, self)

    def color(self, normal: Tensor) -> Tensor:
        """Standard normal draws, given the covariance P^-1."""
        return self._applied(lambda columns: dtbtrs(self.tril, columns, "L", "T")[0], normal)

    @property
    def log_roots(self) -> Tensor:
        """The logs of L's diagonal, which add up to half of log det P."""
        return torch.tensor(np.log(self.tril[0]))


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, matrix: Banded) -> Tensor:
        ctx.matrix = matrix
        factor = matrix.tril, True
        return matrix._applied(lambda b: cho_solve_banded(factor, b, check_finite=False), vectors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.matrix.solve(gradient), None
