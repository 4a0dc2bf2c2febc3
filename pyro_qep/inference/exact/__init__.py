"""The exact posterior of a small table, and its sampler. Both are in NumPy.

On matrices this small a torch operation costs far more than its arithmetic.
"""

from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from .couplings import POSTERIORS
from .fitted import ColumnPosterior
from .nuts import run_chain
from .target import HYPERPRIORS, DensePosterior

__all__ = ["HYPERPRIORS", "POSTERIORS", "ColumnPosterior", "DensePosterior", "sample"]


def sample(
    target: DensePosterior, start: np.ndarray, generator: np.random.Generator, *settings: Any
) -> tuple[list[dict[str, np.ndarray]], dict[str, np.ndarray]]:
    """Each draw's description, and the statistics. ``settings`` are those of ``run_chain``."""
    with threadpool_limits(1), np.errstate(all="ignore"):
        move = partial(target.jump, generator)
        states, stats = run_chain(target.log_density, move, start, generator, *settings)
        return [target.describe(state, generator) for state in states], stats
