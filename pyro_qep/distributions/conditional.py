"""Some cells of a q-exponential event, given the others."""

import copy
import math
from typing import Any, Self

import torch
from pyro.distributions import TorchDistribution
from torch import Tensor
from torch.distributions import constraints

from . import radial
from .roots import Root, VectorRoot

_NODES, _TAIL = 1025, 36.0  # The grid ends where the density is exp(-_TAIL) of its peak.


class ConditionalQExponential(TorchDistribution):
    """Get one from ``QExponentialProcess.conditional``.

    It is elliptical, with the Gaussian's conditional location and scale matrix, but for q != 2
    it is no q-ED. With r the squared radius of the given cells and s that of the k new ones,
    log s has a density proportional to s^(k/2) p(r + s), where p is the whole event's density.
    That one dimension is integrated on a grid, and draws invert the grid's interpolated CDF.

    :param r: in float64, with a shape that broadcasts to the batch.
    :param size: of the whole event.
    """

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012
    has_rsample = True

    def __init__(
        self, loc: Tensor, root: Root, event_dim: int, r: Tensor, size: int, q: Tensor, scaling: str
    ) -> None:
        self.loc, self.root, self.size, self.q = loc, root, size, q.double()
        self._stretch = radial.log_stretch(size, q, scaling)[..., None]
        self._log_r = r.clamp(min=1e-300).log()[..., None]
        batch = torch.broadcast_shapes(loc.shape[:-event_dim], r.shape, q.shape)
        super().__init__(batch, torch.Size(loc.shape[-event_dim:]))
        self._grid = self._nodes()
        logs = self._log_radial(self._grid)
        self._masses, self._step = logs.softmax(-1), self._grid[..., 1] - self._grid[..., 0]
        self._log_total = logs.logsumexp(-1) + self._step.log()

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> Any:
        return constraints.independent(constraints.real, self.event_dim)

    def _log_whole(self, log_s: Tensor) -> Tensor:
        log_r = torch.logaddexp(self._log_r, log_s)
        return radial.log_density(log_r, self.size, self.q[..., None], self._stretch)

    def _log_radial(self, log_s: Tensor) -> Tensor:
        return self._log_whole(log_s) + self.event_shape.numel() / 2 * log_s

    @torch.no_grad()
    def _nodes(self) -> Tensor:
        """Values of log s, [..., _NODES]. The density has one mode, so coarse grids close in."""
        grid = torch.linspace(-2000, 2000, 129, dtype=torch.float64, device=self.loc.device)
        for count in (129, 129, 129, _NODES):
            logs, step = self._log_radial(grid), grid[..., 1:2] - grid[..., :1]
            outside = logs < logs.amax(-1, keepdim=True) - _TAIL
            low = torch.where(outside, math.inf, grid).amin(-1, keepdim=True) - step
            high = torch.where(outside, -math.inf, grid).amax(-1, keepdim=True) + step
            grid = low + (high - low) * torch.linspace(0, 1, count, dtype=low.dtype).to(low.device)
        return grid

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:
        new = copy.copy(self)
        new._batch_shape = torch.Size(batch_shape)
        return new

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        white = self.root.whiten((value - self.loc).double()).flatten(-self.event_dim)
        log_s, half = white.square().sum(-1, True).clamp(min=1e-300).log(), white.size(-1) / 2
        sphere = half * math.log(math.pi) - math.lgamma(half)
        density = self._log_whole(log_s)[..., 0] - self._log_total - sphere - self.root.log_det()
        shape = torch.broadcast_shapes(density.shape, self.batch_shape)
        return density.to(self.loc.dtype).expand(shape)

    def _quantile(self, level: Tensor) -> Tensor:
        """log s at each level of its CDF. All batches are searched at once, set apart by 2."""
        cdf = self._masses.cumsum(-1) - self._masses / 2
        batch = torch.arange(self._step.numel(), device=cdf.device).view(self._step.shape)
        at = torch.searchsorted((cdf.detach() + 2 * batch[..., None]).flatten(), level + 2 * batch)
        at = at.clamp(batch * _NODES + 1, (batch + 1) * _NODES - 1)
        below, above = cdf.flatten()[at - 1], cdf.flatten()[at]
        share = ((level - below) / (above - below).clamp(min=1e-30)).clamp(0, 1)
        return self._grid.flatten()[at - 1] + share * self._step

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        z = self.loc.new_empty(self._extended_shape(sample_shape)).normal_().double()
        direction, log_t, _ = radial.polar(z.flatten(-self.event_dim))
        level = torch.special.gammainc(z.new_tensor(direction.size(-1) / 2), log_t.exp() / 2)
        white = direction * (self._quantile(level) / 2).exp()[..., None]
        return self.loc + self.root.color(white.view(z.shape)).to(self.loc.dtype)

    @property
    def mean(self) -> Tensor:
        return self.loc.expand(self.batch_shape + self.event_shape)

    @property
    def mode(self) -> Tensor:
        """``loc``, or NaN where the density is highest on a shell around it, as q > 2 allows."""
        rises = radial.weight(self._log_r, self.size, self.q[..., None], self._stretch)[..., 0] < 0
        return self.mean.masked_fill(rises[(..., *[None] * self.event_dim)], math.nan)

    def _covariance_factor(self) -> Tensor:
        mean_s = (self._masses * self._grid.exp()).sum(-1).expand(self.batch_shape)
        return mean_s / self.event_shape.numel()

    @property
    def variance(self) -> Tensor:
        factor = self._covariance_factor().reshape(self.batch_shape + (1,) * self.event_dim)
        return (factor * self.root.diagonal()).to(self.loc.dtype).expand(self.mean.shape)

    @property
    def covariance_matrix(self) -> Tensor:
        if not isinstance(self.root, VectorRoot):
            raise AttributeError("covariance_matrix is for one output; use variance")
        matrix = self._covariance_factor()[..., None, None] * (self.root.tril @ self.root.tril.mT)
        return matrix.to(self.loc.dtype)
