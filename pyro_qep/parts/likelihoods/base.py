"""What the rest of the package asks of a likelihood, with quadrature as the default answer."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ...data.rows import Rows
from ..draws import Generator, seeded
from ..inducing import Inducing
from ..marginal import Marginal
from ..sites import CellSites, Reduce, Sites
from .predictor import Predictor
from .quadrature import nodes

_FROM_THE_LAW = (
    *("rate", "log_density", "expect", "expected_log_density", "log_marginal", "sites", "refit"),
    *("sample", "predictive", "probabilities"),
)
_LONGEST_MOVE = 3.0  # of f towards one raw cell. Newton's step on an exponential link overshoots.


class Likelihood(nn.Module):
    """A subclass needs only ``law``, for cells that are independent given f.

    Its parameters are trained with the kernel's. Every other method has a default, which a
    subclass may replace by a closed form. Overriding ``law`` brings the defaults back.
    """

    n_nodes = 12  #: of Gauss-Hermite quadrature
    rate = 0.5  #: the longest natural step; below 1 unless the sites are a bound
    #: Whether it takes the table's own values. By default it does if its law is not over all reals.
    raw: bool | None = None
    layer: Any = None  #: the class of layer that it needs, if not the plain one
    ignores_odd_cells = False  #: if so, the starts do too
    refits = False  #: whether training should call ``refit`` now and then, besides at its end
    sizes_signal = False  #: whether its refits set the prior variance of f
    arrays = 14  #: the size of the rows, roughly, that a step holds at once
    kind: str | None = None  #: of the noise across columns, if there is any noise
    gain: Tensor | None = None  #: how the columns' precisions differ, [D]

    def law(self, f: Tensor, rows: Rows) -> Any:
        """The torch distribution of each cell given f, [..., n, D]."""
        raise NotImplementedError

    def __init_subclass__(cls) -> None:
        lawless = [base for base in cls.__mro__ if getattr(base, "law", None) is Likelihood.law]
        for name in _FROM_THE_LAW if "law" in vars(cls) else ():
            inherited = next((base for base in cls.__mro__ if name in vars(base)), cls)
            if inherited is not cls and getattr(inherited, "law", None) not in (
                None,
                Likelihood.law,
            ):
                setattr(cls, name, getattr(lawless[0], name))

    def n_outputs(self, n_columns: int) -> int:
        """How many functions f the columns need."""
        return n_columns

    def shape(self) -> Tensor | None:
        """The noise's q, if it has one."""
        return None

    def variances(self) -> Tensor | float:
        """Each column's noise variance, [D]; NaN if it has none apart from its mean."""
        return math.nan

    def start(self, rows: Rows, noise: float | None = None) -> Rows:
        """Set first values from some rows, and give those as roughly standardised numbers.

        :param noise: a guess at the variance of those numbers' noise.
        """
        if not self.raw:
            return rows
        values = rows.values.asinh() / (1 if rows.observed is None else rows.observed)
        values = values - values.nanmean(0)
        values = values / values.square().nanmean(0).sqrt()
        return rows.holding(values.nan_to_num(), rows.observed)

    def log_density(self, f: Tensor, rows: Rows) -> Tensor:
        """log p(y_n | f_n) of each row's observed cells, [..., n]."""
        law = self.law(f, rows)
        if not law.event_shape:
            if rows.observed is None:
                return law.log_prob(rows.values).sum(-1)
            seen = rows.observed > 0
            cells = rows.values.where(seen, _stand_in(law, rows.values))
            return law.log_prob(cells).where(seen, 0).sum(-1)
        if rows.observed is not None:
            raise ValueError(
                f"{type(self).__name__}.law is of whole rows, so it cannot take missing values: "
                "give a law of cells, or override log_density"
            )
        return law.log_prob(rows.values)

    def expect(self, mean: Tensor, variance: Tensor, rows: Rows) -> Tensor:
        """E log p(y_n | f_n), [..., n], for independent normal f."""
        values, weights = nodes(self, mean, variance, rows)
        return torch.tensordot(weights.double(), self.log_density(values, rows).double(), 1)

    def expected_log_density(self, f: Marginal, rows: Rows) -> Tensor:
        """E log p(y_n | f_n), or a lower bound on it: [..., n], in float64."""
        return self.expect(f.mean, f.variance, rows)

    def sites(self, f: Marginal, rows: Rows) -> Sites:
        """The Gaussian observations with the same gradients in f's moments (Khan and Lin, 2017).

        Where the likelihood is not concave, the precision is taken as 0.
        """
        with torch.enable_grad():
            mean, variance = (m.expand_as(f.mean).detach() for m in (f.mean, f.variance))
            total = self.expect(mean.requires_grad_(), variance.requires_grad_(), rows).sum()
            slopes, bend = torch.autograd.grad(total, (mean, variance))
        least = slopes.abs() / _LONGEST_MOVE if self.raw else 0
        return CellSites((-2 * bend).clamp(min=least), self.gain, f.mean, slopes)

    def refit(
        self, survey: list[tuple[Marginal, Rows]], n_rows: int, free: bool, reduce: Reduce
    ) -> Inducing | None:
        """Set what has a closed form, from draws of f at ``n_rows`` different rows.

        Until it is ``free``, it must not take structure away from the latent space.
        Returns the inducing guide in f's new coordinates, if those have changed.
        """
        return None

    def log_marginal(self, f: Marginal, rows: Rows) -> Tensor:
        """A lower bound on log E p(y_n | f_n): the tightest that the likelihood has."""
        return self.expected_log_density(f, rows)

    def sample(self, f: Tensor, rows: Rows, generator: Generator) -> Tensor:
        """Cells given values of f."""
        with seeded(generator, f.device):
            return self.law(f, rows).sample().to(f)

    def predictive(self) -> Predictor:
        """What gives means, draws and fills for new rows."""
        return Predictor(self)


@torch.no_grad()
def _stand_in(law: Any, like: Tensor) -> Tensor:
    """A value for the gaps, well inside the support: a masked NaN would poison the gradients."""
    zero = like.new_zeros(())
    try:
        support = law.support
        while hasattr(support, "base_constraint"):
            support = support.base_constraint
        if getattr(support, "is_discrete", False):
            return zero + getattr(support, "lower_bound", 0)
        return torch.distributions.transform_to(support)(zero).to(like)
    except NotImplementedError:  # The law names no support.
        return zero
