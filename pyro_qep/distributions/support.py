"""The support through which Pyro's inference enters the radial coordinates.

Messenger guides and reparameterisers ask for the map on every run, and get the current one with
its gradients. NUTS and the other autoguides ask once and keep it. A kept map is still a bijection,
but it must suit every minibatch and be the same after a reload, and NUTS needs it on the spike.
"""

from typing import Any

import pyro
import torch
from torch import Tensor
from torch.distributions import biject_to, constraints, transform_to

from ..private import viewed
from . import runs
from .transform import RadialTransform

_WAY_OUT = (
    "Wrap the model in pyro.poutine.reparam(model, config={<site>: QExponentialReparam()}), which "
    "makes the site a standard normal one."
)


class RadialSupport(constraints.Constraint):
    """All of real space, entered through the radial map."""

    base_constraint = constraints.real  # By this, AutoReparam knows a location-scale family.

    def __init__(self, transform: RadialTransform, kept_for: str | None = None) -> None:
        self.transform, self.event_dim = transform, len(transform.event_shape)
        self.kept_for = kept_for  # the site, if an autoguide keeps this map

    def check(self, value: Tensor) -> Tensor:
        return self.transform.domain.check(value)


class _Entrance(RadialTransform):
    """Marks the values that a gradient-based sampler or an autoguide gives, for ``check_spike``."""

    kept_for: str | None = None

    def _check(self, value: Tensor) -> None:
        wanted = self.forward_shape(self.event_shape)
        if any(b not in (1, a) for a, b in zip(value.shape[::-1], wanted[::-1], strict=False)):
            raise ValueError(
                f"a q-exponential site was set up with the shape {tuple(wanted)}, and is now "
                f"asked for {tuple(value.shape)}. {_WAY_OUT}"
            )

    def _call(self, x: Tensor) -> Tensor:
        self._check(x)
        y: Any = super()._call(x)
        y.radial_site = self.kept_for
        if x.is_leaf and x.requires_grad and y.requires_grad:
            y.radial_spike = self.loc.detach(), self.q.detach()
        return y

    def _inverse(self, y: Tensor) -> Tensor:
        self._check(y)
        return super()._inverse(y)


@biject_to.register(RadialSupport)
def _entrance(support: RadialSupport) -> RadialTransform:
    own = support.transform if runs.in_model() else support.transform.detach()
    entrance = _Entrance(own.loc, own.root, own.q, own.stretch, own.event_shape)
    entrance.kept_for = support.kept_for
    return entrance


@transform_to.register(RadialSupport)
def _fixed(support: RadialSupport) -> RadialTransform:
    return support.transform.detach()


def check_spike(value: Tensor, transform: RadialTransform) -> None:
    """Refuse a sampler's value that came through a map made for another ``loc`` or q.

    An autoguide's map is the wrong shape for any other q, which would bias a learned one.
    """
    site = getattr(viewed(value), "radial_site", None)
    if site is not None and transform.q.requires_grad:
        way_out = _WAY_OUT.replace("<site>", repr(site))
        raise ValueError(
            f"the q of the site {site!r} is learned or sampled, and this autoguide keeps the shape "
            f"of its first q, so the result would be wrong. {way_out}"
        )
    if (spike := getattr(value, "radial_spike", None)) is None:
        return
    loc, q = spike
    if (q != transform.q).any() or ((q != 2).any() and (loc != transform.loc).any()):
        raise ValueError(
            "the loc or q of a latent q-exponential site has moved since the sampler fixed its "
            f"coordinates, so the chain would stick at the density's spike. {_WAY_OUT}"
        )


def kept(
    label: str, site: Any, parameters: dict[str, Tensor], ranks: dict[str, int], numbers: set[str]
) -> dict[str, Tensor]:
    """The parameters of the map that an autoguide keeps for the ``site`` called ``label``.

    They are averaged over a subsampled plate. If its rows have their spikes in different places,
    the map is affine. The guide's values mean nothing without the map, so those parameters that
    were not plain ``numbers`` are put in the store beside them, and taken from it if there.

    :param ranks: how many of each parameter's dimensions are not batch dimensions.
    """
    found = {name: value.detach().clone() for name, value in parameters.items()}
    for plate in site.get("cond_indep_stack", ()):
        if not plate.vectorized or plate.full_size in (None, plate.size):
            continue
        shift = plate.dim - site["fn"].event_dim + ranks["loc"]
        for name in sorted(found, key=lambda name: name == "loc"):
            value, dim = found[name], shift - ranks[name]
            if value.dim() < -dim or value.size(dim) != plate.size:
                continue
            found[name] = value.mean(dim, keepdim=True)
            if name == "loc":
                numbers = numbers - {"q"}
                if plate.size == 1 or value.diff(dim=dim).any():
                    found["q"] = torch.full_like(found["q"], 2)
    if pyro.settings.get("module_local_params"):
        return found
    store = pyro.get_param_store()
    for name in sorted(found.keys() - numbers):
        key = f"{label}.radial_map.{name}"
        if key not in store or store[key].shape != found[name].shape:
            store[key] = found[name]
        found[name] = store[key].detach().to(found[name])
    return found
