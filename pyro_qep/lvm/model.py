"""The sparse QEP-LVM as a Pyro model."""

import warnings
from typing import Any

import pyro
import torch
from pyro.distributions import TorchDistribution
from torch import Tensor, nn
from torch.distributions import constraints

from ..distributions import MatrixQExponential, MultivariateQExponential
from ..kernels import gram, make_kernel
from ..linalg import cholesky
from ..parameters import announce
from .decoder import Decoder, draw_function, expected_squares, normal_points
from .inducing import InducingPosterior, Reduce, alone
from .noise import COUPLINGS, Noise
from .rows import Rows
from .shape import LEARN, Shape, check_q

LOWEST_LATENT_Q = 0.5
MINIBATCH_RATE = 0.5


def refuse_if_joint(coupling: str, feature: str) -> None:
    if coupling == "joint":
        raise ValueError(
            f"coupling='joint' cannot take {feature}: all its cells share one radius, so it does "
            "not factorise over rows. Use coupling='row' or 'cell'."
        )


class QEPLVMModel(nn.Module):
    """The sparse model, with the latent site ``"X"`` and the observed site ``"Y"``.

    Centre and scale Y first. The parameters live in the module, not in Pyro's store. As with a
    batch norm, each training step also updates two buffers: the guide of the inducing values,
    whose optimum is known. ``model.eval()`` holds them fixed.

    :param q: the noise's shape, in (0, 2], or ``"learn"``.
    :param latent_q: the shape of the prior on X; by default the same as ``q``.
    :param coupling: which cells share one radius: ``"row"``, ``"cell"`` or ``"joint"``.
    :param kernel: a name, or a torch module.
    :param prior_mean: [N, Q], the mean of each row's prior.
    :param prior_std: [N, Q], its standard deviations.
    :param noise_floor: the least noise variance.
    :param jitter: added to K_mm's diagonal, as a share of its mean.
    :param dtype: of X and of the products over rows.
    """

    prior_mean: Tensor | None
    prior_std: Tensor | None
    origin: Tensor
    radius: Tensor
    wide_sums = False  # Sum over rows in float64, where float32 has lost S^-1 its definiteness.

    def __init__(
        self,
        n_rows: int,
        n_columns: int,
        n_components: int = 10,
        *,
        q: float | str = LEARN,
        latent_q: float | str | None = None,
        coupling: str = "row",
        kernel: str | nn.Module = "rbf",
        n_inducing: int = 50,
        n_covariates: int = 0,
        prior_mean: Tensor | None = None,
        prior_std: Tensor | None = None,
        noise_floor: float = 1e-6,
        jitter: float = 1e-6,
        dtype: torch.dtype = torch.float64,
    ) -> None:
        super().__init__()
        latent_q = q if latent_q is None else latent_q
        check_q(q)
        check_q(latent_q, "latent_q")
        if coupling not in COUPLINGS:
            raise ValueError(f"coupling must be one of {COUPLINGS}, not {coupling!r}")
        if min(n_rows, n_columns, n_components, n_inducing) < 1:
            raise ValueError("n_rows, n_columns, n_components and n_inducing must be at least 1")
        if n_covariates or prior_mean is not None or prior_std is not None:
            refuse_if_joint(coupling, "covariates or a prior for each row")
        if coupling == "joint" and q == LEARN:
            warnings.warn(
                "With coupling='joint', q only rescales the kernel and the data say nothing "
                "about it, so a learned q means nothing. Fix q, or use coupling='row'.",
                stacklevel=2,
            )
        self.n_rows, self.n_columns, self.n_components = n_rows, n_columns, n_components
        self.coupling, self.n_covariates = coupling, n_covariates
        inducing = normal_points(n_inducing, n_components)
        kernel = make_kernel(kernel, n_components).double()
        self.decoder = Decoder(kernel, inducing, n_columns, n_covariates, jitter)
        self.noise = Noise(coupling, q, n_columns, noise_floor)
        self.latent_q = Shape(latent_q, LOWEST_LATENT_Q)
        self.register_buffer("origin", torch.zeros(n_components, dtype=dtype), persistent=False)
        # The fitted table's r, which the joint coupling needs to score a new row.
        self.register_buffer("radius", torch.tensor(n_rows * n_columns, dtype=torch.float64))
        for name, given in (("prior_mean", prior_mean), ("prior_std", prior_std)):
            full = None if given is None else given.to(dtype).expand(n_rows, n_components).clone()
            self.register_buffer(name, full)

    def latent_site(
        self, loc: Tensor, scale: Tensor, q: Tensor, index: Tensor | None
    ) -> tuple[Tensor, pyro.plate | None]:
        """Sample ``"X"`` from a unit-scaled q-ED: the prior, or a guide."""
        if self.coupling == "joint":
            if index is not None:
                refuse_if_joint(self.coupling, "minibatches")
            loc = loc.expand(self.n_rows, -1)
            whole = MatrixQExponential(loc, q, "unit", scale_diag=scale.expand_as(loc))
            return pyro.sample("X", whole), None
        plate = pyro.plate("rows", self.n_rows, subsample=index, dim=-1, device=str(loc.device))
        with plate:
            each = MultivariateQExponential(loc, q=q, scaling="unit", scale_diag=scale)
            return pyro.sample("X", each), plate

    def rows(self, Y: Tensor | None, index: Tensor | None, covariates: Tensor | None) -> Rows:
        """Check the arguments of one call, and gather what belongs to its rows."""
        shape = (self.n_rows if index is None else len(index), self.n_columns)
        if Y is not None and Y.shape != shape:
            raise ValueError(f"Y must have the shape {shape}, not {tuple(Y.shape)}")
        if Y is not None and Y.isinf().any():
            raise ValueError("Y holds an infinite value")
        if (0 if covariates is None else covariates.size(-1)) != self.n_covariates:
            raise ValueError(f"the model was made with n_covariates={self.n_covariates}")
        part = slice(None) if index is None else index
        prior = [None if p is None else p[part] for p in (self.prior_mean, self.prior_std)]
        values = self.origin.new_zeros(()).expand(shape) if Y is None else Y.to(self.origin)
        rows = Rows.of(values, None if covariates is None else covariates.to(self.origin), *prior)
        if rows.observed is not None:
            refuse_if_joint(self.coupling, "missing values")
        return rows

    def forward(
        self, Y: Tensor | None = None, index: Tensor | None = None, covariates: Tensor | None = None
    ) -> Tensor:
        """Score Y, or generate a table. For a minibatch, ``index`` says which rows Y holds."""
        announce("model", self)
        rows = self.rows(Y, index, covariates)
        loc = self.origin if rows.prior_mean is None else rows.prior_mean
        scale = torch.ones_like(self.origin) if rows.prior_std is None else rows.prior_std
        X, plate = self.latent_site(loc, scale, self.latent_q(), index)
        X = X.to(self.origin)
        if plate is None and Y is None:
            return self._generate_jointly(X)
        a, prior = self.decoder.features(X, rows.covariates)
        posterior = self.decoder.posterior
        if Y is not None and self.training:
            rate = 1 if len(rows) == self.n_rows else MINIBATCH_RATE
            posterior = self.improved_posterior(a, prior, rows, self.n_rows / len(rows), rate)
            if a.requires_grad:  # Only a training step keeps it; Predictive and the like do not.
                a.register_hook(lambda _: self.decoder.adopt(posterior))
        if plate is None:
            return self._observe_jointly(a, prior, rows.values)
        table = _BoundedRows(self, a, prior, posterior, rows)
        if Y is not None:
            pyro.factor("inducing", -posterior.divergence())
        with plate:
            return pyro.sample("Y", table, obs=Y)

    def _observe_jointly(self, a: Tensor, prior: Tensor, Y: Tensor) -> Tensor:
        noise = self.noise.variance()
        unexplained = (prior - a.square().sum(-1)).sum(-1)
        pyro.factor("unexplained", -self.n_columns / 2 * unexplained / noise)
        table = MatrixQExponential(
            torch.zeros_like(Y), self.noise.q(), "unit", factor=a, noise=noise
        )
        return pyro.sample("Y", table, obs=Y)

    def _generate_jointly(self, X: Tensor) -> Tensor:
        eye = torch.eye(self.n_rows, dtype=torch.float64, device=X.device)
        tril = cholesky(gram(self.decoder.kernel, X.double()) + self.noise.variance() * eye, 1e-12)
        loc = X.new_zeros(self.n_rows, self.n_columns)
        table = MatrixQExponential(loc, self.noise.q(), "unit", scale_tril=tril.to(X.dtype))
        return pyro.sample("Y", table)

    def squares(self, a: Tensor, prior: Tensor, posterior: InducingPosterior, rows: Rows) -> Tensor:
        return expected_squares(a, prior, posterior, rows, self.coupling == "cell")

    @torch.no_grad()
    def improved_posterior(
        self,
        a: Tensor,
        prior: Tensor,
        rows: Rows,
        scale: float,
        rate: float,
        reduce: Reduce = alone,
    ) -> InducingPosterior:
        """Weigh the rows by the present guide of the inducing values, and step towards the best."""
        posterior = self.decoder.posterior
        if self.coupling == "joint" or self.noise.q.gaussian:
            weights = (scale / self.noise.variance()).to(a.dtype).expand(len(rows), 1)
            weights = weights if rows.observed is None else weights * rows.observed
        else:
            weights = scale * self.noise.precisions(self.squares(a, prior, posterior, rows), rows)
        if self.wide_sums:
            a, weights = a.double(), weights.double()
        return posterior.step(a, rows, weights, rate, reduce)


class _BoundedRows(TorchDistribution):
    """Rows given X. Draws are the model's; ``log_prob`` is Jensen's lower bound over f."""

    arg_constraints = {}  # noqa: RUF012
    support = constraints.real_vector

    def __init__(
        self, model: QEPLVMModel, a: Tensor, prior: Tensor, posterior: InducingPosterior, rows: Rows
    ) -> None:
        self.model, self.a, self.prior, self.posterior, self.rows = model, a, prior, posterior, rows
        super().__init__(prior.shape, torch.Size([model.n_columns]), validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "_BoundedRows":
        a, prior = self.a.expand(*batch_shape, -1), self.prior.expand(batch_shape)
        return _BoundedRows(self.model, a, prior, self.posterior, self.rows)

    def log_prob(self, value: Tensor) -> Tensor:
        rows = Rows.of(value.to(self.a))
        squares = self.model.squares(self.a, self.prior, self.posterior, rows)
        return self.model.noise.log_bound(squares, rows)

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        values = draw_function(self.a.expand(*shape[:-1], -1), self.prior, self.posterior)
        return values + self.model.noise.push(torch.randn_like(values))
