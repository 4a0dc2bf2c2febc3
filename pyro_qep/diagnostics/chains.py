"""Whether chains can be trusted."""

from typing import Any

import numpy as np
import pandas as pd

MOST_RHAT, LEAST_ESS, MOST_DIVERGENT = 1.02, 400, 0.01
INVARIANTS = ("distance", "fitted", "noise")


def convergence(nuts: Any) -> pd.DataFrame:
    """The worst R-hat and bulk effective sample size of each invariant."""
    import arviz

    draws = nuts.posterior.to_dataset() if hasattr(nuts.posterior, "children") else nuts.posterior
    draws = draws[list(INVARIANTS)]
    varies = draws["fitted"].std(["chain", "draw"]).max("row") > 0  # A constant column does not.
    draws = draws.isel(column=varies.to_numpy())
    ess = arviz.ess(draws, method="bulk")
    rhat = arviz.rhat(draws) if draws.sizes["chain"] > 1 else ess * np.nan
    rows = {n: (rhat[n].to_numpy().max(), ess[n].to_numpy().min()) for n in INVARIANTS}
    return pd.DataFrame(rows, index=["R-hat", "bulk ESS"]).T


def problems(nuts: Any, found: pd.DataFrame) -> list[str]:
    rhat, ess = found["R-hat"].to_numpy().max(), found["bulk ESS"].to_numpy().min()
    divergent = float(nuts.sample_stats["diverging"].mean())
    checks = {
        f"R-hat is {rhat:.3f}, above {MOST_RHAT}": rhat > MOST_RHAT,
        "R-hat needs two or more chains that move": np.isnan(rhat),
        f"the bulk effective sample size is {ess:.0f}, under {LEAST_ESS}": not ess >= LEAST_ESS,
        f"{divergent:.1%} of the draws diverged": divergent >= MOST_DIVERGENT,
    }
    return [problem for problem, present in checks.items() if present]
