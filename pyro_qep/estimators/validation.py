"""How far SVI is from NUTS, and whether the chains can be trusted to say."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..diagnostics import INVARIANTS, convergence, problems, symmetry
from . import options
from .draws import svi_to_arviz
from .lvm import QEPLVM
from .nuts import Sampler, fit_small

_SAMPLER_OPTIONS = tuple(inspect.signature(Sampler).parameters)


@dataclass
class Validation:
    """``print`` it for the table and the verdict; ``plots.validation`` draws it.

    :ivar table: one line an invariant: the correlation of the two methods' means, their median
        gap in NUTS deviations, the median of SVI's spread over NUTS's, and the worst R-hat and
        bulk effective sample size.
    :ivar moments: each quantity's mean and spread under both methods.
    :ivar problems: why the chains cannot be trusted; empty if they can.
    :ivar nuts: the chains, as ArviZ data.
    :ivar lvm: the SVI fit.
    """

    table: pd.DataFrame
    moments: pd.DataFrame
    problems: list[str]
    nuts: Any
    lvm: QEPLVM

    @property
    def trusted(self) -> bool:
        return not self.problems

    @property
    def verdict(self) -> str:
        if self.problems:
            return (
                f"The chains CANNOT be trusted: {'; '.join(self.problems)}. So this comparison "
                "says little about SVI. Try more samples, fewer rows or fewer components."
            )
        ratio = self.table["spread ratio"]
        return (
            f"The chains can be trusted. SVI's spreads are {ratio['distance']:.2f} times those of "
            f"NUTS for distances, and {ratio['fitted']:.2f} times for fitted values."
        )

    def __str__(self) -> str:
        return f"{self.table.to_string(float_format='{:.3f}'.format, na_rep='-')}\n\n{self.verdict}"


def validate(
    Y: Any, n_components: int = 2, *, random_state: Any = None, **settings: Any
) -> Validation:
    """Fit Y by SVI and by NUTS, and compare the two. The options are those of ``run_nuts``."""
    sampler = Sampler(**{name: settings.pop(name) for name in _SAMPLER_OPTIONS if name in settings})
    seed = options.seed_of(random_state)
    lvm = fit_small(Y, n_components, seed, **settings)
    nuts = sampler.run(lvm, seed)
    found, svi = convergence(nuts), _svi_invariants(lvm, seed)
    parts = {}
    for name in INVARIANTS:
        exact = nuts.posterior[name].to_numpy()
        exact, ours = exact.reshape(-1, exact[0, 0].size), svi[name].reshape(len(svi[name]), -1)
        columns = exact.mean(0), exact.std(0), ours.mean(0), ours.std(0)
        names = "NUTS mean", "NUTS spread", "SVI mean", "SVI spread"
        parts[name] = pd.DataFrame(dict(zip(names, columns, strict=True)))
    table = pd.DataFrame({name: _agreement(part) for name, part in parts.items()}).T.join(found)
    both = pd.concat(parts, names=["quantity", "number"])
    return Validation(table, both, problems(nuts, found), nuts, lvm)


def _agreement(part: pd.DataFrame) -> dict[str, float]:
    moving = part[part["NUTS spread"] > 0]
    gap = (moving["SVI mean"] - moving["NUTS mean"]).abs() / moving["NUTS spread"]
    several = len(part) > 1  # SVI's noise is one number, with no spread.
    with np.errstate(invalid="ignore"):
        correlation = part["SVI mean"].corr(part["NUTS mean"]) if several else np.nan
    ratio = (moving["SVI spread"] / moving["NUTS spread"]).median() if several else np.nan
    return {
        "correlation of means": correlation,
        "gap of means": gap.median(),
        "spread ratio": ratio,
    }


def _svi_invariants(lvm: QEPLVM, seed: int) -> dict[str, np.ndarray]:
    """As for NUTS, a fitted value is the mean of f given X, not a draw of f."""
    found = (svi_to_arviz(lvm, None, 1000, seed, {}, warped) for warped in (True, False))
    X, pinned = (data.posterior["X"].to_numpy()[0] for data in found)
    fitted = lvm.inverse_transform(np.vstack(pinned)).reshape(*X.shape[:2], -1)
    noise = np.full(2, lvm.model_.noise.variance().item())
    return {"distance": symmetry.distances(X), "fitted": fitted, "noise": noise}
