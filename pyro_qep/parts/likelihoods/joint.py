"""One radius for the whole table: the paper's model."""

import warnings
from typing import Any

import pyro
import torch
from torch import Tensor
from torch.linalg import vecdot

from ...distributions import MatrixQExponential, radial
from ...linalg import cholesky
from ..inducing import Inducing
from ..latents import Plate
from ..marginal import Marginal
from ..rows import Rows
from ..shape import LEARN
from ..sites import Reduce
from .noise import Arguments
from .row import RowNoise


def table_law(gram: Tensor, noise: Tensor, n_columns: int, q: Any, scaling: str) -> Any:
    """vec(Y) ~ q-ED(0, I_D (x) (gram + noise I))."""
    eye = torch.eye(gram.size(-1), dtype=gram.dtype, device=gram.device)
    loc = gram.new_zeros(gram.size(-1), n_columns)
    return MatrixQExponential(loc, q, scaling, scale_tril=cholesky(gram + noise * eye, 1e-13))


class JointNoise(RowNoise):
    """log p(Y | X) >= log q-ED(vec Y; 0, I (x) (a a^T + sigma^2 I)) - D tr(K - a a^T) / 2 sigma^2.

    The inducing values are integrated out, and their guide only serves predictions. One row has
    no density here, but among many it is nearly Gaussian, which is what places a new one.
    """

    coupling = "joint"
    kinds = ("shared",)
    factorises = False
    radius: Tensor
    size: Tensor

    def __init__(self, n_columns: int, q: float | str = LEARN, **options: Any) -> None:
        super().__init__(n_columns, q, **options)
        if q == LEARN:
            warnings.warn(
                "With coupling='joint', q only rescales the kernel and the data say nothing "
                "about it, so a learned q means nothing. Fix q, or use coupling='row'.",
                stacklevel=3,
            )
        # The fitted table's r and its number of cells, for the score of a new row.
        self.register_buffer("radius", torch.ones((), dtype=torch.float64))
        self.register_buffer("size", torch.ones((), dtype=torch.float64))

    @staticmethod
    def refuse(feature: str) -> None:
        raise ValueError(
            f"coupling='joint' cannot take {feature}: all its cells share one radius, so it does "
            "not factorise over rows. Use coupling='row' or 'cell'."
        )

    def variance(self) -> Tensor:
        return self.typical()

    def _arguments(self, squares: Tensor, rows: Rows) -> Arguments:
        two = torch.full_like(self.radius, 2)
        return squares.double().log(), self.n_columns, two, -self.variance().log()

    def push(self, normal: Tensor) -> Tensor:
        return normal * self.variance().sqrt()

    def _terms(self, f: Marginal, Y: Tensor) -> tuple[MatrixQExponential, Tensor]:
        a, noise = f.a.double(), self.variance()  # r is a small difference of large sums.
        unexplained = (f.prior - f.a.square().sum(-1)).clamp(min=0).double().sum(-1)
        loc = a.new_zeros(()).expand(Y.shape)
        law = MatrixQExponential(loc, self.q(), "unit", factor=a, noise=noise, validate_args=False)
        return law, -self.n_columns / 2 * unexplained / noise

    def bound(self, f: Marginal, rows: Rows) -> tuple[Tensor, Tensor]:
        law, penalty = self._terms(f, rows.values)
        return law.log_prob(rows.values.double()) + penalty, penalty.new_zeros(())

    def observe(self, name: str, f: Marginal, rows: Rows, Y: Tensor | None, plate: Plate) -> Tensor:
        if Y is None:
            assert f.gram is not None
            law = table_law(f.gram(), self.variance(), self.n_columns, self.q(), "unit")
            return pyro.sample(name, law).to(f.a.dtype)
        law, penalty = self._terms(f, Y)
        pyro.factor(f"{name}_unexplained", penalty)
        return pyro.sample(name, law, obs=Y.double()).to(Y.dtype)

    @torch.no_grad()
    def refit(
        self, survey: list[tuple[Marginal, Rows]], n_rows: int, free: bool, reduce: Reduce
    ) -> Inducing | None:
        errors = sum((rows.values - f.mean).square().sum() for f, rows in survey)
        share = survey[0][1].scale / len(survey)
        self.radius.copy_(
            errors * share / self.variance() + survey[0][0].inducing.mean.square().sum()
        )
        self.size.fill_(n_rows * self.n_columns)
        return None

    def row_bound(self, f: Marginal, rows: Rows) -> Tensor:
        """bound(Y and the row) - bound(Y), with the unscaled K held fixed: an approximation."""
        noise, q, n_columns = self.variance(), self.q(), self.n_columns
        unexplained = f.prior - vecdot(f.a, f.a)
        variance = f.total_variance(None) / n_columns
        spread = noise + variance - unexplained
        stretch = radial.log_variance(self.size, q)
        grown = self.radius + (f.squares(rows, None) - n_columns * variance) / spread
        gain = radial.log_density(grown.log(), self.size + n_columns, q, stretch)
        gain = gain - radial.log_density(self.radius.log(), self.size, q, stretch)
        return gain - n_columns / 2 * (spread.log() + unexplained / noise)

    def log_marginal(self, f: Marginal, rows: Rows) -> Tensor:
        return self.row_bound(f, rows)
