"""The Q-exponential process as a prior over functions."""

import torch
from pyro.nn import PyroModule
from torch import Tensor, nn

from .distributions import MatrixQExponential, MultivariateQExponential
from .kernels import ARDKernel, gram
from .linalg import cholesky
from .parameters import announce


class QExponentialProcess(nn.Module):
    """A zero-mean Q-EP: ``pyro.sample("f", QExponentialProcess(kernel, q)(inputs))``.

    For q != 2 the law of some of the values is not the process at those inputs alone, so pass
    training and test inputs together. ``SVI`` learns the kernel's parameters, unless they are
    frozen with ``kernel.requires_grad_(False)``.

    :param scaling: ``"process"`` is the scaled q-ED* that defines the Q-EP; with ``"unit"`` the
        kernel is the covariance exactly; ``"none"`` is the plain q-ED.
    :param jitter: added to the kernel matrix's diagonal, as a share of its mean.
    """

    def __init__(
        self,
        kernel: nn.Module,
        q: float | Tensor,
        *,
        scaling: str = "process",
        jitter: float = 1e-6,
    ) -> None:
        super().__init__()
        self.kernel, self.q, self.scaling, self.jitter = kernel, q, scaling, jitter

    def forward(
        self, inputs: Tensor, n_outputs: int | None = None
    ) -> MultivariateQExponential | MatrixQExponential:
        """The law at inputs [N] or [..., N, Q]: of [N] values, or of [N, n_outputs] values."""
        points = inputs.unsqueeze(-1) if inputs.dim() == 1 else inputs
        if not points.is_floating_point():
            points = points.to(torch.get_default_dtype())
        if not isinstance(self.kernel, PyroModule):
            announce(f"kernel_{id(self.kernel):x}", self.kernel)
        tril = cholesky(self._matrix(points).double(), self.jitter).to(points.dtype)
        if n_outputs is None:
            return MultivariateQExponential(0.0, tril, self.q, self.scaling)
        loc = tril.new_zeros(tril.size(-1), n_outputs)
        return MatrixQExponential(loc, self.q, self.scaling, scale_tril=tril)

    def _matrix(self, points: Tensor) -> Tensor:
        if isinstance(self.kernel, ARDKernel):
            return gram(self.kernel, points.double())
        if points.dim() > 2:
            return torch.stack([self._matrix(part) for part in points])
        return self.kernel(points, points)
