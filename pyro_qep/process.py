"""The Q-exponential process as a prior over functions."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from pyro.poutine.runtime import am_i_wrapped
from torch import Tensor, nn

from .distributions import (
    ConditionalQExponential,
    MatrixQExponential,
    MultivariateQExponential,
    radial,
)
from .distributions.roots import ColumnRoot, VectorRoot
from .kernels import Kernel, gram, sampled
from .linalg import cholesky
from .store import register


class QExponentialProcess(nn.Module):
    """A Q-EP: ``pyro.sample("f", QExponentialProcess(kernel, q)(inputs))``.

    For q != 2 the law of some of the values is not the process at those inputs alone, so pass
    training and test inputs together, or use ``conditional``. ``SVI`` learns the parameters of the
    kernel and the mean, unless they are frozen with ``requires_grad_(False)``. Inside a Pyro model
    the kernel's priors are drawn, once a run. A tensor for ``q`` or ``mean`` is used as it is: to
    learn one, build the process inside the model from a ``pyro.param``.

    :param mean: a number, or a function or module that takes the inputs as they were given and
        returns [..., N], [..., N, 1], or [..., N, n_outputs].
    :param scaling: ``"process"`` is the scaled q-ED* that defines the Q-EP; with ``"unit"`` the
        kernel is the covariance exactly; ``"none"`` is the plain q-ED.
    :param jitter: added to the kernel matrix's diagonal, as a share of its mean.
    :param name: sites and stored values are ``<name>.kernel.*`` and ``<name>.mean.*``. Without
        one they are ``kernel.*``, then ``kernel_1.*``, in the order that the model uses them.
    """

    def __init__(
        self,
        kernel: nn.Module,
        q: float | Tensor,
        *,
        mean: float | Tensor | Callable[[Tensor], Tensor] = 0.0,
        scaling: str = "process",
        jitter: float = 1e-6,
        name: str | None = None,
    ) -> None:
        super().__init__()
        radial.check_scaling(scaling)
        self.kernel, self.q, self.scaling, self.jitter = kernel, q, scaling, jitter
        self.mean, self.name = 0.0 if mean is None else mean, name

    def forward(
        self, inputs: Tensor, n_outputs: int | None = None
    ) -> MultivariateQExponential | MatrixQExponential:
        """The law at inputs [N] or [..., N, Q]: of [N] values, or of [N, n_outputs] values."""
        points = _points(inputs)
        tril, loc = self._tril(points).to(points.dtype), self._mean(inputs, n_outputs or 1)
        if n_outputs is None:
            return MultivariateQExponential(loc[..., 0], tril, self.q, self.scaling)
        return MatrixQExponential(loc, self.q, self.scaling, scale_tril=tril)

    def conditional(
        self, inputs: Tensor, values: Tensor, new_inputs: Tensor, n_outputs: int | None = None
    ) -> ConditionalQExponential:
        """The law at ``new_inputs``: the process over both sets of inputs, given ``values``.

        ``values`` are [..., N] or [..., N, n_outputs], and free of noise. ``n_outputs`` need be
        given only when it equals N.
        """
        old, new = _points(inputs), _points(new_inputs)
        n = old.size(-2)
        if n_outputs is None and values.dim() > 1 and values.size(-1) != n:
            n_outputs = values.size(-1)
        table = values.unsqueeze(-1) if n_outputs is None else values
        if table.shape[-2:] != (n, n_outputs or 1) or not table.isfinite().all():
            raise ValueError(f"values must be finite, and [..., {n}] or [..., {n}, n_outputs]")
        if old.size(-1) != new.size(-1) or not new.size(-2):
            raise ValueError(f"new_inputs must be one or more points on {old.size(-1)} axes")
        q, width = torch.as_tensor(self.q, dtype=torch.float64).to(old.device), table.size(-1)
        if not q.log().isfinite().all():
            raise ValueError("q must be positive and finite")
        batch = torch.broadcast_shapes(old.shape[:-2], new.shape[:-2])
        tril = self._tril(torch.cat([part.expand(*batch, -1, -1) for part in (old, new)], -2))
        offsets = table.double() - self._mean(inputs, width)
        white = torch.linalg.solve_triangular(tril[..., :n, :n], offsets, upper=False)
        loc = self._mean(new_inputs, width) + tril[..., n:, :n] @ white
        loc, rest = loc.to(torch.promote_types(new.dtype, values.dtype)), tril[..., n:, n:]
        whole = white.square().sum((-1, -2)), tril.size(-1) * width, q, self.scaling
        if n_outputs is None:
            return ConditionalQExponential(loc[..., 0], VectorRoot(rest), 1, *whole)
        return ConditionalQExponential(loc, ColumnRoot(rest, width), 2, *whole)

    def _mean(self, inputs: Tensor, width: int) -> Tensor:
        """[..., N, width]."""
        points = _points(inputs)
        n = points.size(-2)
        if not callable(self.mean):
            level = torch.as_tensor(self.mean, dtype=points.dtype, device=points.device)
            return level[..., None, None] + points.new_zeros(n, width)
        if isinstance(self.mean, nn.Module):
            register(self.mean, "mean", self.name)
        loc = self.mean(inputs)
        if loc.shape[-2:] not in ((n, 1), (n, width)):
            loc = loc.unsqueeze(-1)
            if loc.dim() > 1 and loc.size(-2) not in (1, n):
                raise ValueError(f"the mean must return [..., {n}] or [..., {n}, {width}] values")
        return loc.to(points.dtype) + points.new_zeros(n, width)

    def _tril(self, points: Tensor) -> Tensor:
        prefix = register(self.kernel, "kernel", self.name)
        with sampled(self.kernel, prefix, batched=True) if am_i_wrapped() else nullcontext():
            return cholesky(self._matrix(points).double(), self.jitter)

    def _matrix(self, points: Tensor) -> Tensor:
        if isinstance(self.kernel, Kernel):
            return gram(self.kernel, points.double())
        if points.dim() > 2:
            return torch.stack([self._matrix(part) for part in points])
        return self.kernel(points, points)


def _points(inputs: Tensor) -> Tensor:
    points = inputs.unsqueeze(-1) if inputs.dim() == 1 else inputs
    return points if points.is_floating_point() else points.to(torch.get_default_dtype())
