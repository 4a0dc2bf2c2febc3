"""What a mapping says of f at some rows: all that a likelihood sees of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from torch import Tensor
from torch.linalg import vecdot

from ..data.rows import Rows
from .draws import Generator, normal_like
from .inducing import Inducing, quadratic_form


@dataclass(eq=False)
class Tangent:
    """df/dx at each row, [n, Q, D], kept as the product ``change @ slopes``."""

    change: Tensor  # [n, Q, M]
    slopes: Tensor  # [M, D]
    compact: Tensor  # [M, up to M], with the Gram matrix of slopes * sqrt(gain)
    gain: Tensor | None
    restrict: Callable[[Tensor], Tensor] | None  # to what a row with gaps can see of it

    @cached_property
    def full(self) -> Tensor:
        jacobian = self.change @ self.slopes
        return jacobian if self.restrict is None else self.restrict(jacobian)

    @cached_property
    def gram(self) -> Tensor:
        """J diag(gain) J^T, [n, Q, Q]."""
        if self.restrict is None:
            narrow = self.change @ self.compact
            return narrow @ narrow.mT
        return (self.full if self.gain is None else self.full * self.gain) @ self.full.mT


@dataclass(eq=False)
class Marginal:
    """Each f_j(x_n) is normal, with ``mean`` [..., n, D] and ``variance`` [..., n, 1 or D].

    Both are computed when first asked for. ``blur`` is a tangent with the variances of x, [n, Q],
    whose effect on f is then counted as variance too.
    """

    a: Tensor  # the rows' features, [..., n, F]
    prior: Tensor  # the prior variance of f, [..., n]
    inducing: Inducing
    blur: tuple[Tangent, Tensor] | None = None
    gram: Callable[[], Tensor] | None = None  # gives the exact k(X, X)

    def detach(self) -> "Marginal":
        twin, known = replace(self, a=self.a.detach(), prior=self.prior.detach()), vars(self)
        vars(twin).update({n: known[n].detach() for n in ("mean", "variance") if n in known})
        twin.notes = self.notes
        return twin

    @cached_property
    def notes(self) -> dict[str, Any]:
        """For a likelihood to keep what both its bound and its sites need."""
        return {}

    @cached_property
    def mean(self) -> Tensor:
        return self.a @ self.inducing.mean.to(self.a.dtype)

    @cached_property
    def variance(self) -> Tensor:
        variance = (self.prior.unsqueeze(-1) + self.inducing.narrowing(self.a)).clamp(min=0)
        if self.blur is None:
            return variance
        tangent, spread = self.blur
        return variance + (spread[:, None] @ tangent.full.square()).squeeze(1)

    def mean_at(self, row: Tensor, column: Tensor) -> Tensor:
        """At a list of cells, for one draw of X."""
        return vecdot(self.a[row], self.inducing.mean.index_select(1, column).T.to(self.a.dtype))

    def variance_at(self, row: Tensor, column: Tensor) -> Tensor:
        return self.prior[row] + self.inducing.narrowing_at(self.a, row, column)

    def total_variance(self, gain: Tensor | None) -> Tensor:
        """The sum over columns of gain_j variance_j, [..., n], without forming the terms."""
        return self._total(quadratic_form(self.a, self.inducing.shrinkage(gain)), gain)

    def squares(self, targets: Rows, gain: Tensor | None) -> Tensor:
        """E sum_j gain_j (y_j - f_j)^2 over each row's observed cells, [..., n]."""
        values, weights = targets.values, None if gain is None else gain.to(self.a.dtype)
        if targets.observed is not None:
            weights = targets.observed if weights is None else targets.observed * weights
            return vecdot((values - self.mean).square() + self.variance, weights)
        if 2 * values.size(-1) > self.a.size(-1) and not values.requires_grad:
            weighted, quadratic = self.inducing.expanded(gain)  # No [n, D] array is formed.
            form = quadratic_form(self.a, quadratic, targets.project(weighted))
            return self._total(targets.squares(gain) + form, gain)
        squares = (values - self.mean).square()
        return self.total_variance(gain) + (
            squares.sum(-1) if weights is None else squares @ weights
        )

    def _total(self, form: Tensor, gain: Tensor | None) -> Tensor:
        size = self.inducing.mean.size(1) if gain is None else gain.sum().to(form.dtype)
        total = (size * self.prior + form).clamp(min=0)
        if self.blur is None:
            return total
        tangent, spread = self.blur
        return total + vecdot(spread, tangent.gram.diagonal(dim1=-2, dim2=-1))

    def draw(self, generator: Generator = None) -> Tensor:
        """One function, [..., n, D]. What the inducing values leave open is drawn row by row."""
        a, mean = self.a, self.inducing.mean.to(self.a.dtype)
        values = mean + self.inducing.spread(
            normal_like(a, (*a.shape[:-2], *mean.shape), generator)
        )
        rest = (self.prior - a.square().sum(-1)).clamp(min=0).sqrt().unsqueeze(-1)
        return a @ values + rest * normal_like(a, (*a.shape[:-1], mean.size(1)), generator)
