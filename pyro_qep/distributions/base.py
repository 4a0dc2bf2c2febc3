"""What every q-exponential distribution shares: it is a Gaussian pushed along its radius."""

import copy
import math
from typing import Any, Self

import torch
from pyro.distributions import Delta, Independent, MaskedDistribution, TorchDistribution
from pyro.distributions.util import broadcast_shape
from torch import Tensor
from torch.distributions import constraints, register_kl

from ..text import warn
from . import radial, runs
from .bounded import BoundedQExponential
from .roots import Root
from .support import RadialSupport, check_spike, kept
from .transform import RadialTransform

Number = float | Tensor
_RESOLUTION = 3.0


def as_tensors(*values: Number) -> list[Tensor]:
    """Give numbers and tensors the widest floating dtype, and the device, of the tensors."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    floats = [tensor for tensor in tensors if tensor.is_floating_point()]
    shaped = [tensor for tensor in floats if tensor.dim()] or floats
    dtypes = [tensor.dtype for tensor in shaped] or [torch.get_default_dtype()]
    dtype = max(dtypes, key=lambda kind: kind.itemsize)
    device = (shaped or tensors)[0].device if tensors else None
    return [torch.as_tensor(value, dtype=dtype, device=device) for value in values]


class _PositiveFinite(constraints.Constraint):
    def check(self, value: Tensor) -> Tensor:
        return (value > 0) & (value < math.inf)

    def __repr__(self) -> str:
        return "0 < value < inf"


positive_finite = _PositiveFinite()


class QExponentialBase(TorchDistribution):
    """A subclass names its parameters in ``arg_constraints`` and builds ``root`` from them.

    :param ranks: for the scale's parameters, how many dimensions are not batch dimensions.
    :param numbers: the names of the parameters that were given as plain numbers.
    """

    has_rsample = True
    loc: Tensor
    q: Tensor
    _kept_for: str | None = None

    def __init__(
        self,
        parameters: dict[str, Tensor],
        scaling: str,
        ranks: dict[str, int],
        event_shape: torch.Size,
        validate_args: bool | None,
        numbers: set[str],
    ) -> None:
        radial.check_scaling(scaling)
        event_shape = torch.Size(event_shape)  # Pyro's provenance tensors give tuples.
        ranks = ranks | {"loc": len(event_shape), "q": 0}
        batches = (x.shape[: max(x.dim() - ranks[name], 0)] for name, x in parameters.items())
        batch_shape = torch.Size(broadcast_shape(*batches))  # torch's own would import SymPy.
        self.__dict__.update(parameters)
        self.loc = parameters["loc"].expand(batch_shape + event_shape)
        self.q = parameters["q"].expand(batch_shape)
        self.scaling = scaling
        super().__init__(batch_shape, event_shape, validate_args=validate_args)
        #: Maps a standard normal event to this distribution.
        self.transform = self._entrance = self._map(parameters)
        trace = runs.prototype()
        self._prototype: Any = None if trace is None else (trace, parameters, ranks, numbers)

    def _root(self, parameters: dict[str, Tensor]) -> Root:
        raise NotImplementedError

    def _map(self, parameters: dict[str, Tensor]) -> RadialTransform:
        loc, q, shape = parameters["loc"], parameters["q"], self.event_shape
        stretch = radial.log_stretch(shape.numel(), q, self.scaling)
        return RadialTransform(loc, self._root(parameters), q, stretch, shape)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> RadialSupport:
        if self._prototype is not None:  # An autoguide will keep this map.
            trace, *details = self._prototype
            for name, site in reversed(trace.nodes.items()):
                # AutoGaussian empties each site in turn, just before it asks for the support.
                if not site or (unwrapped(site.get("fn")) is self and not site["is_observed"]):
                    self._entrance, self._prototype = self._map(kept(name, site, *details)), None
                    self._kept_for = name
                    break
        return RadialSupport(self._entrance, self._kept_for)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:
        new = copy.copy(self)
        new._batch_shape = torch.Size(batch_shape)
        new.loc = self.loc.expand(new._batch_shape + self.event_shape)
        new.q = self.q.expand(new._batch_shape)
        return new

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.transform(self.loc.new_empty(self._extended_shape(sample_shape)).normal_())

    def log_prob(self, value: Tensor) -> Tensor:
        """At ``loc`` this is +inf for q < 2, -inf for q > 2, and the Gaussian's value at q = 2."""
        if self._validate_args:
            self._validate_sample(value)
        check_spike(value, self.transform)
        self._check_datum(value)
        d, q, stretch = self.event_shape.numel(), self.transform.q.double(), self.transform.stretch
        _, log_r, at_loc = self.transform.polar(value)
        peak = torch.where(q == 2, -d / 2 * radial.LOG_2PI, (2 - q.detach()) * math.inf)
        density = torch.where(at_loc, peak, radial.log_density(log_r, d, q, stretch))
        density = density.masked_fill(self._is_infinite(value), -math.inf)
        density = (density - self.transform.root.log_det()).to(self.loc.dtype)
        return density.expand(broadcast_shape(density.shape, self.batch_shape))

    def _check_datum(self, value: Tensor) -> None:
        """One vector alone passes: that is a process's data, which its mean does not reach."""
        moving = torch.is_grad_enabled() and self.transform.loc.requires_grad
        alone = value.numel() == self.event_shape.numel() > 1
        if moving and not value.requires_grad and not alone and (self.q != 2).any():
            warn(
                "loc is sampled or learned where a q-exponential value is observed. For q != 2 the "
                "density is infinite or zero wherever loc meets a datum, so NUTS sticks and "
                "optimisers end there. Observe law.with_resolution() instead."
            )

    def with_resolution(self, resolution: Number | None = None) -> BoundedQExponential:
        """This law with its spike rounded off within ``resolution`` of ``loc``, in its units.

        By default that is three typical deviations of a coordinate, and follows the scale and q.
        A finer one leaves a peak at each datum, which makes intervals too narrow.
        """
        if resolution is None:
            own, d = self.transform, self.event_shape.numel()
            log_typical = (radial.log_stretch(d, own.q, "process") - own.stretch) / 2
            resolution = _RESOLUTION * (log_typical + own.root.log_det() / d).exp()
        return BoundedQExponential(self, resolution)

    def _is_infinite(self, value: Tensor) -> Tensor:
        infinite = value.isinf()
        return infinite.flatten(-self.event_dim).any(-1) if self.event_dim else infinite

    def entropy(self) -> Tensor:
        standard = radial.entropy(self.event_shape.numel(), self.q, self.transform.stretch)
        return (standard + self.transform.root.log_det()).to(self.loc.dtype)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        """``loc``, or NaN for q > 2, where the density is highest on a shell around it."""
        return self.loc.masked_fill(self.q[(..., *[None] * self.event_dim)] > 2, math.nan)

    def _covariance_factor(self) -> Tensor:
        """Covariance over scale matrix, with the batch's shape."""
        log_v = radial.log_variance(self.event_shape.numel(), self.q)
        return (log_v - self.transform.stretch).exp().to(self.loc.dtype)

    @property
    def variance(self) -> Tensor:
        factor = self._covariance_factor().reshape(self.batch_shape + (1,) * self.event_dim)
        return (factor * self.transform.root.diagonal()).expand(self.loc.shape)


def unwrapped(law: Any) -> Any:
    while isinstance(law, Independent | MaskedDistribution):
        law = law.base_dist
    return law


@register_kl(Delta, QExponentialBase)
@register_kl(Delta, Independent)
@register_kl(Delta, MaskedDistribution)
def _point_divergence(point: Delta, law: TorchDistribution) -> Tensor:
    """An autoguide's site is a point that carries the radial map's Jacobian as its density.

    Pyro's own rule drops that term, and ``TraceMeanField_ELBO`` would fall into the spike. Other
    families keep Pyro's rule.
    """
    ours = isinstance(unwrapped(law), QExponentialBase)
    return point.log_prob(point.v) - law.log_prob(point.v) if ours else -law.log_prob(point.v)
