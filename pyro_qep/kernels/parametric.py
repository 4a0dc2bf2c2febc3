"""Positive kernel parameters that are learned, linked to a user's tensor, or drawn from a prior."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from operator import index
from typing import Any

import pyro
import torch
from pyro.nn import PyroSample
from pyro.poutine.runtime import get_plates
from torch import Tensor, nn
from torch.distributions import Distribution

from ..distributions import runs
from .base import Kernel, refuse_pyro_priors

Value = float | Tensor | Distribution | PyroSample


class Parametric(Kernel):
    """``variance`` is one number; each other parameter has one an axis. Each may be given as:

    - a number, or a tensor outside a Pyro model: the start of the float64 ``log_<name>``, learned;
    - a tensor that needs a gradient, or any tensor inside a Pyro model: used as it is;
    - a distribution or a ``PyroSample``: a prior, which ``sampled`` draws.

    Assigning to one, as in ``kernel.lengthscale = prior``, is the same as giving it so.
    ``active_dims`` names the ``input_dim`` columns of the inputs that the kernel sees.
    """

    #: Whether every parameter is of the first kind.
    plain = True
    active_dims: list[int] | None = None

    def __init__(
        self, input_dim: int, *, active_dims: Sequence[int] | None = None, **values: Value
    ) -> None:
        super().__init__()
        self.input_dim = input_dim
        if active_dims is not None:
            self.active_dims = axes = [index(axis) for axis in active_dims]
            if not len(set(axes)) == len(axes) == input_dim:
                raise ValueError(f"active_dims must be {input_dim} different columns, not {axes}")
        self._priors: dict[str, Any] = {}
        self._held: dict[str, Tensor] = {}  # Linked tensors, and the draws of an open block.
        self._give(values)

    def _give(self, values: dict[str, Value]) -> None:
        for name, value in values.items():
            if isinstance(value, Distribution | PyroSample):
                self._priors[name] = value.prior if isinstance(value, PyroSample) else value
                continue
            log = torch.as_tensor(value, dtype=torch.float64).detach().log()
            if isinstance(value, Tensor) and (self.transient or value.requires_grad):
                self._link(name, value)
            elif not log.isfinite().all():
                raise ValueError(f"{' and '.join(values)} must be positive and finite")
            else:
                start = log if name == "variance" else log.expand(self.input_dim).clone()
                setattr(self, f"log_{name}", nn.Parameter(start))
        self.plain = not (self._priors or self._held)
        for name in [name for name in values if name in self._priors]:
            self.register_buffer(f"last_{name}", _centre(self._prior(name)))
        starts = [(key, p.tolist()) for key, p in self.named_parameters()]
        #: Equal for two kernels that were made by the same call.
        self.recipe = type(self), self.active_dims, starts

    def __setattr__(self, name: str, value: Any) -> None:
        place = getattr(type(self), name, None)
        if not isinstance(place, property) or place.fset or name in ("isotropic", "linked"):
            super().__setattr__(name, value)
            return
        self._priors.pop(name, None)
        self._held.pop(name, None)
        kept = dict(self.named_parameters(recurse=False)) | dict(self.named_buffers(recurse=False))
        for key in kept.keys() & {f"log_{name}", f"last_{name}", f"linked_{name}"}:
            delattr(self, key)
        self._give({name: value})

    @property
    def linked(self) -> bool:
        """Whether a parameter is a tensor of the user's."""
        return bool(self._held.keys() - self._priors.keys())

    def _active(self, inputs: Tensor) -> Tensor:
        if self.active_dims is None:
            return inputs
        if not all(-inputs.size(-1) <= axis < inputs.size(-1) for axis in self.active_dims):
            raise ValueError(
                f"active_dims is {self.active_dims}, and the inputs have {inputs.size(-1)} columns"
            )
        return inputs[..., self.active_dims]

    def _link(self, name: str, value: Tensor) -> None:
        # Inside a model, a sampler may try 0 or inf, and must get a rejection instead of an error.
        if (value < 0).any() or not (self.transient or value.log().isfinite().all()):
            raise ValueError(f"{name} must be positive and finite")
        if isinstance(value, nn.Parameter):
            self.register_parameter(f"linked_{name}", value)
        if name != "variance" and value.dim() and _is_batch_of_numbers(value, self.input_dim):
            value = value.unsqueeze(-1)
        self._held[name] = value

    def _shape(self, name: str) -> tuple[int, ...]:
        return () if name == "variance" else (self.input_dim,)

    def _prior(self, name: str) -> Any:
        prior, shape = self._priors[name], self._shape(name)
        prior = prior if isinstance(prior, Distribution) else prior(self)
        given = prior.batch_shape + prior.event_shape
        if given not in ((), shape):
            raise ValueError(f"the prior of {name} must be over a number or the shape {shape}")
        return prior if prior.event_shape else prior.expand(shape).to_event(len(shape))

    def __getattr__(self, key: str) -> Any:
        """``log_<name>`` exists for every kind of parameter."""
        if key.startswith("log_") and not self.plain:
            value = self._held.get(key[4:], getattr(self, f"last_{key[4:]}", None))
            if value is not None:
                shape = torch.broadcast_shapes(value.shape, self._shape(key[4:]))
                return value.double().log().expand(shape)
        return super().__getattr__(key)

    def __getstate__(self) -> dict[str, Any]:
        """A copy cannot take a computation's graph with it."""
        held = {name: v if v.is_leaf else v.detach() for name, v in self._held.items()}
        return super().__getstate__() | {"_held": held}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_priors": {}, "_held": {}} | state)

    @property
    def variance(self) -> Tensor:
        return self.log_variance.exp()

    @property
    def lengthscale(self) -> Tensor:
        return self.log_lengthscale.exp()

    def times_variance(self, unit: Tensor, diag: bool) -> Tensor:
        variance = self.variance.to(unit.dtype).unsqueeze(-1)
        return unit * (variance if diag else variance.unsqueeze(-1))

    @contextmanager
    def _drawn(self, name: str, site: str, batched: bool) -> Iterator[None]:
        run, shape = (runs.notes() or [{}])[-1], self._shape(name)
        if (self, name) not in run:
            run[self, name] = pyro.sample(site, self._prior(name))
        value = run[self, name]
        draws = torch.atleast_1d(value).reshape(-1, *shape)
        if len(draws) > 1 and not batched:
            raise ValueError(
                f"{site} was drawn {len(draws)} times at once. Call kernels.sampled outside every "
                "plate, with vectorize_particles=False and Predictive(parallel=False); or pass it "
                "batched=True, if your code takes a batch of kernel matrices."
            )
        setattr(self, f"last_{name}", draws.detach().double().mean(0))
        self._held[name] = value if batched else draws[0]
        try:
            yield
        finally:
            del self._held[name]


def _is_batch_of_numbers(value: Tensor, input_dim: int) -> bool:
    """Whether the last dimension belongs to the plates, such as the particles', not to the axes."""
    plates: list[Any] = [plate for plate in get_plates() if plate.vectorized]
    outer = min(plates, key=lambda p: p.dim, default=None)
    if outer is None or value.dim() != -outer.dim or len(value) != outer.size:
        if value.size(-1) not in (1, input_dim):
            raise ValueError(f"a tensor's last dimension must be 1 or {input_dim}, the axes")
        return False
    if value.shape == (input_dim,) and input_dim > 1:
        raise ValueError(
            f"{input_dim} values could belong to the axes or to the plate {outer.name!r}. Pass "
            "value[..., None] for one in each of the plate's entries, or value[None] for the axes."
        )
    return True


def _centre(prior: Any) -> Tensor:
    """The prior's mean if it has one, or else its median, or else ones."""
    base = getattr(prior, "base_dist", prior) if prior.event_shape else prior
    for find in (lambda: prior.mean, lambda: base.icdf(torch.tensor(0.5))):
        with suppress(NotImplementedError):
            if (value := find().detach().double()).log().isfinite().all():
                return value.expand(prior.event_shape).clone()
    return torch.ones(prior.event_shape, dtype=torch.float64)


@contextmanager
def sampled(kernel: nn.Module, prefix: str = "kernel", *, batched: bool = False) -> Iterator[None]:
    """Draw each prior in a module at a site such as ``kernel.lengthscale``, for use in the block.

    A prior is drawn once in one trace of a model, however many blocks ask. Outside a block a kernel
    uses its last draw, detached (the mean of a batch of them), or at first its prior's centre.

    :param batched: let plates, such as vectorised particles, give the kernel batch dimensions.
    """
    with ExitStack() as stack:
        for path, part in kernel.named_modules(prefix=prefix):
            if isinstance(part, Parametric):
                refuse_pyro_priors(part)
                for name in [name for name in part._priors if name not in part._held]:
                    site = f"{path}.{name}".lstrip(".")
                    stack.enter_context(part._drawn(name, site, batched))
        yield
