"""One chain of Pyro's NUTS on a flat log density, with the statistics that ArviZ reads."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from pyro.infer import NUTS
from torch import Tensor


class _Recording(NUTS):
    energy = 0.0

    def _sample_r(self, name: str) -> Any:
        momentum, unscaled = super()._sample_r(name)
        if name.startswith("r_t="):  # Not the search for a step size.
            self.energy = float(self._kinetic_energy(unscaled) + self._potential_energy_last)
        return momentum, unscaled


def run_chain(
    log_density: Callable[[Tensor], Tensor],
    move: Callable[[Tensor], Tensor],
    start: Tensor,
    num_samples: int,
    warmup_steps: int,
    target_accept: float,
    max_tree_depth: int,
) -> tuple[Tensor, dict[str, np.ndarray]]:
    """Draws, [num_samples, size], with torch's generator, and the sampler's statistics.

    ``move`` is applied before each step, and must leave the distribution invariant.
    """
    calls = 0

    def potential(state: dict[str, Tensor]) -> Tensor:
        nonlocal calls
        calls += 1
        return -log_density(state["all"])

    kernel = _Recording(
        potential_fn=potential,
        step_size=0.1,
        target_accept_prob=target_accept,
        max_tree_depth=max_tree_depth,
    )
    state = kernel.initial_params = {"all": start}
    draws, records = [], []
    with torch.enable_grad():
        kernel.setup(warmup_steps)
        for step in range(-warmup_steps, num_samples):
            kernel.clear_cache()
            calls = -1  # The first call is at the new start.
            state = kernel.sample({"all": move(state["all"])})
            if step >= 0:
                draws.append(state["all"].detach())
                lp = -float(kernel._potential_energy_last)
                records.append((lp, kernel.energy, kernel.step_size, calls))
    names = "lp", "energy", "step_size", "n_steps"
    stats = {n: np.array(v) for n, v in zip(names, zip(*records, strict=True), strict=True)}
    stats["tree_depth"] = np.ceil(np.log2(stats["n_steps"] + 1)).astype(int)
    stats["diverging"] = np.isin(np.arange(num_samples), kernel.diagnostics()["divergences"])
    return torch.stack(draws), stats
