"""Square roots G of a scale matrix C = G G^T, which act on events without forming C."""

from abc import ABC, abstractmethod
from typing import Self

import torch
from torch import Tensor
from torch.linalg import solve_triangular


class Root(ABC):
    """``color`` multiplies an event by G, and ``whiten`` undoes that."""

    @abstractmethod
    def color(self, white: Tensor) -> Tensor: ...

    @abstractmethod
    def whiten(self, offset: Tensor) -> Tensor: ...

    @abstractmethod
    def log_det(self) -> Tensor:
        """log det G, with a shape that broadcasts to the batch."""

    @abstractmethod
    def diagonal(self) -> Tensor:
        """The diagonal of C, with a shape that broadcasts to the batch and event."""

    def detach(self) -> Self:
        twin = object.__new__(type(self))
        for name, value in vars(self).items():
            setattr(twin, name, value.detach() if isinstance(value, Tensor) else value)
        return twin


class DiagonalRoot(Root):
    def __init__(self, scale: Tensor, event_dim: int) -> None:
        self.scale, self.event_dim = scale, event_dim

    def color(self, white: Tensor) -> Tensor:
        return white * self.scale

    def whiten(self, offset: Tensor) -> Tensor:
        return offset / self.scale

    def log_det(self) -> Tensor:
        logs = self.scale.log()
        return logs.flatten(-self.event_dim).sum(-1) if self.event_dim else logs

    def diagonal(self) -> Tensor:
        return self.scale.square()


class VectorRoot(Root):
    """A lower triangle [..., d, d] acting on vectors [..., d]."""

    def __init__(self, tril: Tensor) -> None:
        self.tril = tril

    def color(self, white: Tensor) -> Tensor:
        return (white.unsqueeze(-2) @ self.tril.mT).squeeze(-2)

    def whiten(self, offset: Tensor) -> Tensor:
        if self.tril.dim() > 2:
            return solve_triangular(self.tril, offset.unsqueeze(-1), upper=False).squeeze(-1)
        # One solve for all vectors; broadcasting would copy the triangle for each.
        columns = offset.reshape(-1, offset.size(-1)).T
        return solve_triangular(self.tril, columns, upper=False).T.reshape(offset.shape)

    def log_det(self) -> Tensor:
        return self.tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)

    def diagonal(self) -> Tensor:
        return self.tril.square().sum(-1)


class ColumnRoot(Root):
    """I_D (x) L: one lower triangle [..., N, N] acting on each column of [..., N, D]."""

    def __init__(self, tril: Tensor, n_columns: int) -> None:
        self.tril, self.n_columns = tril, n_columns

    def color(self, white: Tensor) -> Tensor:
        return self.tril @ white

    def whiten(self, offset: Tensor) -> Tensor:
        return solve_triangular(self.tril, offset, upper=False)

    def log_det(self) -> Tensor:
        return self.n_columns * self.tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)

    def diagonal(self) -> Tensor:
        return self.tril.square().sum(-1, keepdim=True)


class LowRankRoot(Root):
    """A root of I_D (x) (F F^T + noise I) that costs O(N M^2), for F of shape [..., N, M].

    With U = F / sqrt(noise) and L L^T = I + U^T U, the matrix G = I + U (I + L)^-1 U^T has
    G G^T = I + U U^T and G^-1 = I - U (I + L)^-T L^-1 U^T. The M by M algebra is in float64.
    """

    def __init__(self, factor: Tensor, noise: Tensor, n_columns: int) -> None:
        self.sigma = noise.sqrt()[..., None, None]
        self.factor, self.n_columns = factor / self.sigma, n_columns
        eye = torch.eye(factor.size(-1), dtype=torch.float64, device=factor.device)
        wide = self.factor.double()
        self.tril = torch.linalg.cholesky_ex(wide.mT @ wide + eye).L
        self.shifted = self.tril + eye

    def color(self, white: Tensor) -> Tensor:
        inner = solve_triangular(self.shifted, (self.factor.mT @ white).double(), upper=False)
        return (white + self.factor @ inner.to(white.dtype)) * self.sigma

    def whiten(self, offset: Tensor) -> Tensor:
        inner = solve_triangular(self.tril, (self.factor.mT @ offset).double(), upper=False)
        inner = solve_triangular(self.shifted.mT, inner, upper=True)
        return (offset - self.factor @ inner.to(offset.dtype)) / self.sigma

    def log_det(self) -> Tensor:
        inner = self.tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)
        return self.n_columns * (inner + self.factor.size(-2) * self.sigma[..., 0, 0].log())

    def diagonal(self) -> Tensor:
        return (self.factor.square().sum(-1, keepdim=True) + 1) * self.sigma.square()
