"""Non-centring for q-exponential sites."""

from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.infer.reparam.reparam import Reparam

from .base import QExponentialBase


class QExponentialReparam(Reparam):
    """Replace a latent site by a standard normal site, ``<name>_base``, and the radial map.

    Use it with ``poutine.reparam`` where the site's ``loc`` or ``q`` is itself sampled or
    learned. The map is then rebuilt on each run, so it follows the density's spike.
    """

    def apply(self, msg: Any) -> Any:
        name, value = msg["name"], msg["value"]
        fn, event_dim = msg["fn"], msg["fn"].event_dim
        while isinstance(fn, torch.distributions.Independent):
            fn = fn.base_dist
        if not isinstance(fn, QExponentialBase):
            raise ValueError(f"site {name!r} is not q-exponential: it is {type(fn).__name__}")
        if msg["is_observed"]:
            raise ValueError(
                f"site {name!r} is observed; only a latent site can be reparameterised"
            )
        normal = dist.Normal(torch.zeros_like(fn.loc), 1).to_event(event_dim)
        start = None if value is None else fn.transform.inv(value)
        z = pyro.sample(f"{name}_base", normal, obs=start, infer={"is_observed": False})
        if value is None:
            value = fn.transform(z)
        point = dist.Delta(value, event_dim=event_dim).mask(False)
        return {"fn": point, "value": value, "is_observed": True}
