"""One radius for the whole table, and one for all of X: the paper's model.

One row has no density here, but among many it is nearly Gaussian, which is what places a new one.
"""

from contextlib import nullcontext
from typing import Any

import pyro
import torch
from torch import Tensor
from torch.linalg import vecdot

from ..data.rows import Rows
from ..distributions import MatrixQExponential, radial
from ..linalg import cholesky
from ..text import warn
from .effects import APART, purpose
from .latents import Latents, Plate
from .layer import Layer
from .likelihoods.noise import Arguments
from .likelihoods.row import RowNoise
from .marginal import Marginal
from .prior import RowPrior
from .shape import LEARN, Shape
from .sites import Reduce, alone


def table_law(gram: Tensor, noise: Tensor, n_columns: int, q: Any, scaling: str) -> Any:
    """vec(Y) ~ q-ED(0, I_D (x) (gram + noise I))."""
    eye = torch.eye(gram.size(-1), dtype=gram.dtype, device=gram.device)
    loc = gram.new_zeros(gram.size(-1), n_columns)
    return MatrixQExponential(loc, q, scaling, scale_tril=cholesky(gram + noise * eye, 1e-13))


def _cells_law(loc: Tensor, scale: Tensor, q: Tensor) -> Any:
    checks = False if purpose() else None
    return MatrixQExponential(loc, q, "unit", scale_diag=scale, validate_args=checks)


class JointLatents(Latents):
    """vec(X) ~ q-ED(0, I)."""

    alike = False

    def plate(self, rows: Rows) -> Plate:
        return nullcontext()

    def row_prior(self, rows: Rows) -> RowPrior:
        return RowPrior(rows, self.n_axes, None)

    def prior(self, rows: Rows) -> Any:
        one = self.row_prior(rows)
        return one if purpose() == APART else _cells_law(one.mean, one.stddev, self.q())

    def guide(self, local: Tensor, q: Shape, rows: Rows) -> Any:
        loc, log_scale = local.chunk(2, -1)
        return _cells_law(loc, log_scale.exp(), q())

    score = Latents.score  # Its draws are a normal guide's, stretched.

    def draw(self, local: Tensor, normal: Tensor, q: Shape, rows: Rows) -> tuple[Tensor, Tensor]:
        one_row = local.unflatten(-1, (2, -1)).transpose(0, 1).reshape(1, -1)
        X, log_density = super().draw(one_row, normal.reshape(1, -1), q, rows)
        return X.view_as(normal), log_density

    def typical_share(self, q: Shape) -> Tensor:
        return self.origin.new_ones((), dtype=torch.float64)


class JointLayer(Layer):
    """log p(Y | X) >= log q-ED(vec Y; 0, I (x) (a a^T + sigma^2 I)) - D tr(K - a a^T) / 2 sigma^2.

    The inducing values are integrated out, and their guide only serves predictions.
    """

    likelihood: "JointNoise"
    factorises = False

    @staticmethod
    def refuse(feature: str) -> None:
        raise ValueError(
            f"coupling='joint' cannot take {feature}: all its cells share one radius, so it does "
            "not factorise over rows. Use coupling='row' or 'cell'."
        )

    def observe(self, f: Marginal, targets: Rows, Y: Tensor | None, plate: Plate) -> Tensor:
        if purpose() == APART:
            return super().observe(f, targets, Y, plate)
        noise, q, size = self.likelihood.variance(), self.likelihood.q(), self.likelihood.n_columns
        if Y is None:
            assert f.gram is not None
            return pyro.sample(self.name, table_law(f.gram(), noise, size, q, "unit")).to(f.a.dtype)
        a = f.a.double()  # r is a small difference of large sums.
        unexplained = (f.prior - f.a.square().sum(-1)).clamp(min=0).double().sum(-1)
        loc = a.new_zeros(()).expand(Y.shape)
        law = MatrixQExponential(loc, q, "unit", factor=a, noise=noise, validate_args=False)
        self.factor("unexplained", -size / 2 * unexplained / noise)
        return pyro.sample(self.name, law, obs=Y.double()).to(Y.dtype)

    @torch.no_grad()
    def refit(
        self, survey: list[tuple[Marginal, Rows]], n_rows: int, free: bool, reduce: Reduce = alone
    ) -> None:
        noise, (first, some) = self.likelihood, survey[0]
        errors = sum((rows.values - f.mean).square().sum() for f, rows in survey)
        errors = errors * some.scale / len(survey) / noise.variance()
        noise.radius.copy_(errors + first.inducing.mean.square().sum())
        noise.size.fill_(n_rows * noise.n_columns)

    def score(self, f: Marginal, targets: Rows, tight: bool) -> Tensor:
        """bound(Y and the row) - bound(Y), with the unscaled K held fixed: an approximation."""
        own = self.likelihood
        noise, q, n_columns = own.variance(), own.q(), own.n_columns
        unexplained = f.prior - vecdot(f.a, f.a)
        variance = f.total_variance(None) / n_columns
        spread = noise + variance - unexplained
        stretch = radial.log_variance(own.size, q)
        grown = own.radius + (f.squares(targets, None) - n_columns * variance) / spread
        gain = radial.log_density(grown.log(), own.size + n_columns, q, stretch)
        gain = gain - radial.log_density(own.radius.log(), own.size, q, stretch)
        return gain - n_columns / 2 * (spread.log() + unexplained / noise)


class JointNoise(RowNoise):
    """The noise of a ``JointLayer``, as one row among many sees it."""

    coupling = "joint"
    kinds = ("shared",)
    layer = JointLayer
    radius: Tensor
    size: Tensor

    def __init__(self, n_columns: int, q: float | str = LEARN, **options: Any) -> None:
        super().__init__(n_columns, q, **options)
        if q == LEARN:
            warn(
                "With coupling='joint', q only rescales the kernel and the data say nothing "
                "about it, so a learned q means nothing. Fix q, or use coupling='row'."
            )
        # The fitted table's r and its number of cells, for the score of a new row.
        self.register_buffer("radius", torch.ones((), dtype=torch.float64))
        self.register_buffer("size", torch.ones((), dtype=torch.float64))

    def variance(self) -> Tensor:
        return self.typical()

    def _arguments(self, squares: Tensor, rows: Rows) -> Arguments:
        two = torch.full_like(self.radius, 2)
        return squares.double().log(), self.n_columns, two, -self.variance().log()

    def push(self, normal: Tensor) -> Tensor:
        return normal * self.variance().sqrt()
