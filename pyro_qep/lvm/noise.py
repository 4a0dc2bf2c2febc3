"""The q-exponential noise of the sparse model, and Jensen's bound on its log density."""

import math

import torch
from torch import Tensor, nn

from ..distributions import radial
from .rows import Rows
from .shape import Shape

COUPLINGS = ("row", "cell", "joint")
LOWEST_Q = 0.02


class Noise(nn.Module):
    """Unit-scaled noise whose radius is shared by a row, a cell or the whole table.

    The parameter is the noise's typical variance, that of the ``"process"`` scaling. The true
    variance grows without limit as q falls, and learning it beside q would crawl along a ridge.

    ``floor`` is added to each cell's expected square. That only lowers the bound, and it keeps
    the noise above zero when a table can be fitted exactly.
    """

    def __init__(self, coupling: str, q: float | str, n_columns: int, floor: float) -> None:
        super().__init__()
        self.coupling, self.floor = coupling, floor
        self.size = 1 if coupling == "cell" else n_columns
        self.q = Shape(q, LOWEST_Q)
        self.log_typical = nn.Parameter(torch.tensor(math.log(0.1), dtype=torch.float64))

    def variance(self) -> Tensor:
        """sigma^2."""
        if self.coupling == "joint":
            return self.log_typical.exp() + self.floor
        q = self.q()
        excess = radial.log_variance(self.size, q) - radial.log_stretch(self.size, q, "process")
        return (self.log_typical + excess).exp()

    def _arguments(self, squares: Tensor, rows: Rows) -> tuple[Tensor, radial.Size, Tensor, Tensor]:
        q = self.q()
        if self.coupling == "joint":  # One row among many that share a radius is nearly Gaussian.
            return squares.double().log(), self.size, torch.full_like(q, 2), -self.variance().log()
        if self.coupling == "cell":
            return (squares + self.floor).log(), 1, q, -self.log_typical
        size = rows.count
        if isinstance(size, int):
            stretch = radial.log_stretch(size, q, "process") - self.log_typical
        else:
            size = size.clamp(min=1)
            stretch = radial.log_variance(size, q) - self.variance().log()
        return (squares.double() + self.floor * size).log(), size, q, stretch

    def _masked(self, values: Tensor, rows: Rows) -> Tensor:
        if rows.observed is None:
            return values
        return values * (rows.observed if self.coupling == "cell" else rows.count > 0)

    def log_bound(self, squares: Tensor, rows: Rows) -> Tensor:
        """A lower bound on E log p(y | f), [..., n], from the expected squares of y - f.

        For q <= 2 the log density is convex in the squared radius, so Jensen's inequality holds.
        """
        terms = self._masked(radial.log_density(*self._arguments(squares, rows)), rows)
        return terms.sum(-1).double() if self.coupling == "cell" else terms

    def precisions(self, squares: Tensor, rows: Rows) -> Tensor:
        """Weight over sigma^2 of each row, [..., n, 1], or of each cell, [..., n, D]."""
        weights = radial.weight(*self._arguments(squares, rows)).to(squares.dtype)
        weights = weights if self.coupling == "cell" else weights.unsqueeze(-1)
        return weights if rows.observed is None else weights * rows.observed

    def push(self, normal: Tensor) -> Tensor:
        """Turn standard normal draws, [..., D], into noise."""
        if self.coupling == "joint":
            return normal * self.variance().sqrt()
        squares = normal.double().square()
        squares = squares if self.coupling == "cell" else squares.sum(-1, keepdim=True)
        q = self.q()
        stretch = radial.log_stretch(self.size, q, "process") - self.log_typical
        return normal * radial.push_factor(squares.log(), q, stretch).to(normal.dtype)
