"""A user's own sites, at draws of the latents."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import torch
from pyro.distributions import Delta, Unit
from torch import Tensor

from ..data.rows import Rows
from ..distributions.base import unwrapped
from ..lvm import QEPLVMModel, Run, evaluate
from ..parts.draws import seeded
from ..parts.effects import APART


@dataclass
class OwnDraws:
    """Arrays by ArviZ's group and by site, [1, draws, ...] or as observed; and the rows' sites."""

    groups: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    by_row: list[str] = field(default_factory=list)


@torch.no_grad()
def own_draws(
    model: QEPLVMModel, X: np.ndarray, rows: Rows, generator: torch.Generator
) -> OwnDraws:
    """For the rows' latents X, [draws, n, width]."""
    if model.plain and not model.kernel_priors:
        return OwnDraws()
    found: dict[str, dict[str, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
    for draw in torch.tensor(X).to(rows.values):
        run = evaluate(model, draw, rows, APART, generator=generator)
        with seeded(generator, draw.device):
            for group, name, value in _records(run):
                found[group][name].append(value.cpu())
    twice = torch.zeros(2, dtype=torch.long, device=draw.device).repeat(1 + (len(rows) == 2))
    fewer = evaluate(model, draw[twice], rows[twice], APART)
    with seeded(0, draw.device):
        by_row = [n for _, n, value in _records(fewer) if value.shape[:1] == twice.shape]
    groups = {}
    for group, sites in found.items():
        arrays = {name: torch.stack(values).numpy()[None] for name, values in sites.items()}
        by_row = [n for n in by_row if n not in arrays or arrays[n].shape[2:3] == (len(rows),)]
        groups[group] = {n: a[0, 0] for n, a in arrays.items()} if "data" in group else arrays
    return OwnDraws(groups, by_row)


def _records(run: Run) -> Iterator[tuple[str, str, Tensor]]:
    """The group, name and value of all that one run gives. Factors are left out."""
    for name, site in run.unguided.items():
        yield "posterior_predictive", name, site["fn"].sample()
    for name in run.own:
        site = run.sites[name]
        law = unwrapped(site["fn"])
        if name in run.guided or isinstance(law, Delta):
            yield "posterior", name.removeprefix("kernel."), site["value"]
        elif not isinstance(law, Unit):
            yield "observed_data", name, site["value"]
            shape = site["value"].shape[: site["value"].dim() - site["fn"].event_dim]
            shape = torch.broadcast_shapes(shape, site["fn"].batch_shape)
            with suppress(NotImplementedError):  # Some laws have no sampler.
                yield "posterior_predictive", name, site["fn"].expand(shape).sample()
