"""A fitted estimator's guide as ArviZ data, in the user's units and names."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from ..data.table import read
from ..diagnostics import guide_draws, to_arviz
from ..parts.draws import normal_like
from . import inputs, options
from .fitted import Fitted

MOST_CELLS = 10**8
NOTE = (
    "Independent draws from a variational approximation, not a Markov chain. "
    "R-hat and effective sample sizes say nothing about its accuracy."
)


def svi_to_arviz(
    lvm: Fitted, X: Any, num_samples: int, random_state: Any, side: dict, warped: bool = True
) -> Any:
    """``warped`` adds the rows' joint motions to X. The mapping follows, so nothing else moves."""
    fit = lvm._fit
    options.check_count(num_samples, "num_samples")
    table, names = fit.training, fit.row_names
    if X is not None:
        table, names = lvm._table(X, **side), X.index if isinstance(X, pd.DataFrame) else None
    if table is None:
        raise ValueError("the training table was too large to keep: pass the rows you want")
    if num_samples * len(table) * table.n_columns > MOST_CELLS:
        raise ValueError(f"the draws would pass {MOST_CELLS:,} cells: use fewer rows or samples")
    guide, generator, embedder = fit.guide, fit.generator(random_state), fit.embedder()
    rows = table.rows(slice(None), lvm.model_.origin.double())
    if lvm.model_.latents.independent:
        mean, std = fit.posterior.moments if X is None else embedder.over(table)
        local = torch.tensor(np.hstack([mean, np.log(std)])).to(rows.values)
        normals = (normal_like(local, mean.shape, generator) for _ in range(num_samples))
        latents = (guide.draw(local, normal, rows) for normal in normals)
    else:
        smoothed: Any = embedder.infer(rows)
        latents = (smoothed.draw(generator) for _ in range(num_samples))
    draws = guide_draws(embedder, latents, rows, generator)
    if (warp := fit.posterior.warp) is not None and warped:
        normal = normal_like(local, (num_samples, warp.root.size(-1)), generator)
        moments = (torch.tensor(part).to(local) for part in (mean, std))
        draws["X"] += warp.moves(fit.model, next(moments), next(moments), normal).cpu().numpy()
    draws["X"], stats = fit.embedded(draws["X"]), {"log_guide": draws.pop("log_guide")}
    if fit.posterior.factors is not None:
        own: Any = fit.factor_moments(table, mean)
        normal = normal_like(local, (num_samples, *own[0].shape), generator)
        draws["X"][..., fit.noise_axes] = own[0] + own[1] * normal.cpu().numpy()
    observed = read(table.source, slice(None)).astype(float)
    return labelled(lvm, draws, stats, observed, names, method="SVI", note=NOTE)


def labelled(
    lvm: Fitted, draws: dict, stats: dict, observed: np.ndarray, names: Any, **attrs: Any
) -> Any:
    """ArviZ data from draws of a standardised table."""
    for name in ("fitted", "Y"):
        draws[name] = draws[name] * lvm.scale_ + lvm.center_
    if "log_likelihood" in draws:
        draws["log_likelihood"] -= ~np.isnan(observed) @ np.log(lvm.scale_)
    attrs |= {"q": lvm.q_, "coupling": lvm.model_.coupling}
    return to_arviz(draws, stats, observed, names, inputs.column_names(lvm), attrs)
