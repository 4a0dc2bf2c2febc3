"""The paper's dense QEP-LVM, for any q > 0."""

import math

import pyro
import torch
from torch import Tensor, nn

from ..distributions import MatrixQExponential, radial
from ..kernels import gram, make_kernel, sampled
from ..parameters import announce
from ..parts.joint import table_law


class ExactQEPLVMModel(nn.Module):
    """vec(X) ~ q-ED(0, I) at the site ``"X"``; vec(Y) ~ q-ED(0, I_D (x) K) at ``"Y"``.

    K is the kernel matrix plus ``noise`` times I, so a step costs O(N^3). The parameters live in
    the module, in float64. ``model.guide(Y)`` makes the guide.

    :param scaling: ``"none"`` is the paper's. ``"unit"`` changes only the units of X and of K,
        so that a standardised table needs a kernel variance near 1 at any q, and is easier to fit.
    """

    def __init__(
        self,
        n_rows: int,
        n_columns: int,
        n_components: int = 2,
        *,
        q: float = 1.5,
        latent_q: float | None = None,
        kernel: str | nn.Module = "rbf",
        noise: float = 0.1,
        scaling: str = "none",
    ) -> None:
        super().__init__()
        self.q, self.latent_q = q, q if latent_q is None else latent_q
        for name, value in (("q", q), ("latent_q", self.latent_q), ("noise", noise)):
            if isinstance(value, str) or not 0 < value < math.inf:
                raise ValueError(f"{name} must be a positive number, not {value!r}")
        radial.check_scaling(scaling)
        self.n_rows, self.n_columns, self.n_components = n_rows, n_columns, n_components
        self.kernel, self.scaling = make_kernel(kernel, n_components).double(), scaling
        self.log_noise = nn.Parameter(torch.tensor(math.log(noise), dtype=torch.float64))

    def likelihood(self, X: Tensor) -> MatrixQExponential:
        """The law of Y given X."""
        noise = self.log_noise.exp()
        return table_law(gram(self.kernel, X), noise, self.n_columns, self.q, self.scaling)

    def latent(self, loc: Tensor, scale: Tensor) -> MatrixQExponential:
        return MatrixQExponential(loc, self.latent_q, self.scaling, scale_diag=scale)

    def _checked(self, Y: Tensor) -> Tensor:
        if Y.shape != (self.n_rows, self.n_columns) or not Y.isfinite().all():
            raise ValueError(f"Y must be {self.n_rows} by {self.n_columns} finite numbers")
        return Y.to(self.log_noise)

    def forward(self, Y: Tensor | None = None) -> Tensor:
        announce("model", self)
        zeros = self.log_noise.new_zeros(self.n_rows, self.n_components)
        X = pyro.sample("X", self.latent(zeros, zeros + 1))
        with sampled(self.kernel):
            law = self.likelihood(X)
        return pyro.sample("Y", law, obs=None if Y is None else self._checked(Y))

    def _principal_components(self, Y: Tensor) -> Tensor:
        left = torch.linalg.svd(self._checked(Y), full_matrices=False).U[:, : self.n_components]
        spare = self.n_components - left.size(1)
        return nn.functional.pad(left, (0, spare)) * math.sqrt(self.n_rows)

    def guide(self, Y: Tensor) -> "ExactGuide":
        """The guide vec(X) ~ q-ED(mu, diag(S)), started at the principal components of Y."""
        return ExactGuide(self, self._principal_components(Y))

    def maximum_likelihood(self, Y: Tensor, max_iter: int = 500) -> Tensor:
        """A local maximum of p(Y | X) over X, [N, Q], by L-BFGS from the principal components.

        The kernel's parameters and the noise are fitted too, unless they are frozen with
        ``requires_grad_(False)``. There is no prior on X: its mode is degenerate for q < 2.
        """
        Y = self._checked(Y)
        X = self._principal_components(Y).contiguous().requires_grad_()
        free = [X, *(p for p in self.parameters() if p.requires_grad)]
        optimiser = torch.optim.LBFGS(
            free, max_iter=max_iter, tolerance_change=1e-13, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimiser.zero_grad()
            value = -self.likelihood(X).log_prob(Y)
            value.backward()
            return value

        try:
            optimiser.step(loss)
        except (torch.linalg.LinAlgError, ValueError) as error:
            raise ValueError(
                "the likelihood seems to have no maximum: the kernel matrix became singular. "
                "Use fewer components, or freeze the noise with log_noise.requires_grad_(False)."
            ) from error
        finally:
            optimiser.zero_grad()
        return X.detach()


class ExactGuide(nn.Module):
    def __init__(self, model: ExactQEPLVMModel, start: Tensor) -> None:
        super().__init__()
        self._latent = model.latent
        self.loc = nn.Parameter(start)
        q = start.new_tensor(model.latent_q)
        size = start.numel()
        log_v = radial.log_variance(size, q) - radial.log_stretch(size, q, model.scaling)
        self.log_scale = nn.Parameter(torch.full_like(start, math.log(0.1)) - log_v / 2)

    def forward(self, Y: Tensor | None = None) -> Tensor:
        announce("guide", self)
        return pyro.sample("X", self._latent(self.loc, self.log_scale.exp()))
