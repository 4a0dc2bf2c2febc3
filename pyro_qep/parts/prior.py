"""The rows' q-exponential prior as a light object: a full distribution costs a tenth of a step."""

from typing import Any

import torch
from pyro.distributions import TorchDistribution
from torch import Tensor
from torch.distributions import constraints

from ..data.rows import Rows
from ..distributions import MultivariateQExponential, radial


class RowPrior(TorchDistribution):
    """x_n ~ q-ED(prior_mean_n, diag(prior_std_n^2)), unit-scaled. A ``q`` of None is Gaussian.

    Its methods read the first ``n_axes`` of a row's latents.
    """

    arg_constraints = {}  # noqa: RUF012
    support = constraints.real_vector

    def __init__(self, rows: Rows, n_axes: int, q: Tensor | None) -> None:
        self.n_axes, self.q, self._like = n_axes, q, rows.values
        self._mean, self._std = rows.side.get("prior_mean"), rows.side.get("prior_std")
        super().__init__(torch.Size([len(rows)]), torch.Size([n_axes]), validate_args=False)

    def _filled(self, given: Tensor | None, default: float) -> Tensor:
        return self._like.new_full(self.shape(), default) if given is None else given

    @property
    def loc(self) -> Tensor:
        return self._filled(self._mean, 0)

    mean = loc

    @property
    def variance(self) -> Tensor:
        return self._filled(self._std, 1).square()

    def full(self) -> Any:
        q, scale = 2.0 if self.q is None else self.q, self._filled(self._std, 1)
        return MultivariateQExponential(self.loc, q=q, scaling="unit", scale_diag=scale)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Any:
        return self if batch_shape == self.batch_shape else self.full().expand(batch_shape)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.full().sample(sample_shape)

    def squares(self, X: Tensor, variance: Tensor | None = None) -> Tensor:
        """The expected squared radius of each row, [..., n]."""
        X = X if X.size(-1) == self.n_axes else X[..., : self.n_axes]
        X = X if self._mean is None else X - self._mean
        cells = X * X if variance is None else X * X + variance[..., : self.n_axes]
        cells = cells if self._std is None else cells / self._std.square()
        return cells.sum(-1).double().clamp(min=1e-30)

    def log_prob(self, value: Tensor, variance: Tensor | None = None) -> Tensor:
        """With a ``variance``, Jensen's bound on its expectation."""
        r, size, q = self.squares(value, variance), self.n_axes, self.q
        if q is None:
            found = (r + size * radial.LOG_2PI) * -0.5
        else:
            found = radial.log_density(r.log(), size, q, radial.log_variance(size, q))
        return found if self._std is None else found - self._std.log().sum(-1)

    def precision(self, X: Tensor, variance: Tensor) -> Tensor:
        """That of the Gaussian which touches the bound, like X. Further latents have none."""
        weight, size, q = 1 / self.variance, self.n_axes, self.q
        if q is not None:
            log_r = self.squares(X, variance).log()
            weight = weight * radial.weight(log_r, size, q, radial.log_variance(size, q))[:, None]
        return torch.nn.functional.pad(weight.detach(), (0, X.size(-1) - size))
