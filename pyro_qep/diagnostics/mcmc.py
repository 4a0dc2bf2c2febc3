"""A user's own run of Pyro's ``MCMC`` as ArviZ data."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.distributions import Delta, Unit
from pyro.distributions.util import scale_and_mask
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor

from ..distributions.base import unwrapped
from .data import container


@torch.no_grad()
def mcmc_to_arviz(mcmc: Any, /, *args: Any, **kwargs: Any) -> Any:
    """ArviZ data from a finished ``MCMC``, given the arguments that ``mcmc.run`` was given.

    The posterior has the sampled, reparameterised and deterministic sites. Each observed site is
    in ``observed_data``, ``log_likelihood`` and ``posterior_predictive``. Factors are left out.
    A log likelihood is never scaled, and is 0 where it is masked.
    """
    import xarray

    model = getattr(mcmc.kernel, "model", None)
    if model is None or not (samples := mcmc.get_samples(group_by_chain=True)):
        raise ValueError("mcmc_to_arviz needs an MCMC that was given a model, and has been run")
    shape = next(iter(samples.values())).shape[:2]
    found: dict[str, dict[str, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
    for at in np.ndindex(shape):
        draw = {name: value[at] for name, value in samples.items()}
        with pyro.validation_enabled(False):  # as in the run, where a masked datum may be NaN
            trace = poutine.trace(poutine.condition(model, draw)).get_trace(*args, **kwargs)
            for group, name, value in _records(prune_subsample_sites(trace), draw):
                found[group][name.replace("/", ".")].append(value)  # netCDF takes no slash.

    coords = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    diverging = np.zeros(shape, bool)
    for chain, draws in enumerate(mcmc.diagnostics().get("divergences", {}).values()):
        diverging[chain, draws] = True
    groups = {"sample_stats": xarray.Dataset({"diverging": (list(coords), diverging)}, coords)}
    for group, sites in found.items():
        lead = {} if group == "observed_data" else coords
        groups[group] = xarray.Dataset(coords=lead)
        for name, values in sites.items():
            dims = [f"{name}_dim_{i}" for i in range(values[0].dim())]
            array = torch.stack(values).unflatten(0, shape) if lead else values[0]
            groups[group][name] = [*lead, *dims], array.detach().cpu().numpy()
    return container(groups)


def _records(trace: Any, draw: dict[str, Tensor]) -> Iterator[tuple[str, str, Tensor]]:
    """The group, name and value of all that one draw gives."""
    trace.compute_log_prob()
    for name, site in trace.nodes.items():
        if site["type"] != "sample" or isinstance(law := unwrapped(site["fn"]), Unit):
            continue
        if not site["is_observed"]:
            raise ValueError(
                f"the run has no draws of the site {name!r}. Pass the arguments that mcmc.run was "
                "given. A site that was enumerated, or left out by save_params, cannot be restored."
            )
        if name in draw or isinstance(law, Delta):
            yield "posterior", name, site["value"]
            continue
        yield "observed_data", name, site["value"]
        yield "log_likelihood", name, scale_and_mask(site["unscaled_log_prob"], mask=site["mask"])
        with suppress(NotImplementedError):  # Some laws have no sampler.
            yield "posterior_predictive", name, site["fn"].expand(site["log_prob"].shape).sample()
