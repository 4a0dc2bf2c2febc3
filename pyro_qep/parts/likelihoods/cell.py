"""One radius a cell: robust to odd cells."""

from typing import Any

from torch import Tensor

from ...data.rows import Rows
from ...distributions import QExponential, radial
from ..marginal import Marginal
from ..sites import CellSites, Sites
from .noise import Arguments, Noise


class CellNoise(Noise):
    """y_nj ~ q-ED_1(f_nj, sigma_j^2), each on its own."""

    coupling = "cell"
    kinds = ("shared", "column")
    ignores_odd_cells = True

    def variance(self) -> Tensor:
        return (self.log_typical + radial.log_variance(1, self.q())).exp()

    def _law(self, signal: Tensor) -> Any:
        return QExponential(signal, self.variances().sqrt(), self.q(), "unit")

    def pool(self, cells: Tensor) -> Tensor:
        return cells

    def _arguments(self, squares: Tensor) -> Arguments:
        floor = squares.new_tensor(self.floor) * self.frame.precisions()
        return (squares + floor.to(squares.dtype)).log(), 1, self.q(), -self.log_typical

    def log_bound(self, squares: Tensor, rows: Rows) -> Tensor:
        squares = squares if rows.observed is None else squares + (1 - rows.observed)
        terms = rows.masked(radial.log_density(*self._arguments(squares)))
        return terms.sum(-1).double() - self.see(rows).log_det

    def weights(self, squares: Tensor, rows: Rows) -> Tensor:
        squares = squares if rows.observed is None else squares + (1 - rows.observed)
        return rows.masked(radial.weight(*self._arguments(squares)).to(squares.dtype))

    def sites(self, f: Marginal, rows: Rows) -> Sites:
        weights = self.weights(self.squares(f, rows), rows)
        weights = weights if self.gain is None else weights * self.gain.to(weights)
        return CellSites(weights, self.gain, f.mean, weights * self.see(rows).residual(f.mean))

    def push(self, normal: Tensor) -> Tensor:
        factor = radial.push_factor(normal.double().square().log(), self.q(), -self.log_typical)
        return normal * factor.to(normal.dtype)
