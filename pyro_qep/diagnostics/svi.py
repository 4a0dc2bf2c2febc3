"""Draws from a fitted guide as ArviZ data."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted

from ..estimators import QEPLVM, inputs, options
from ..inference.table import read
from ..lvm.decoder import draw_function, normal_like
from ..lvm.direct import draw_latents
from .data import to_arviz

MOST_CELLS = 10**8
NOTE = (
    "Independent draws from a variational approximation, not a Markov chain. "
    "R-hat and effective sample sizes say nothing about its accuracy."
)


@torch.no_grad()
def svi_to_arviz(lvm: QEPLVM, X: Any, num_samples: int, random_state: Any, side: dict) -> Any:
    options.check_count(num_samples, "num_samples")
    if X is None:
        check_is_fitted(lvm)
        table, names = lvm._training, lvm._row_names
        if table is None:
            raise ValueError("the training table was too large to keep: pass the rows you want")
    else:
        table = lvm._table(X, **side)
        names = X.index if isinstance(X, pd.DataFrame) else None
    if num_samples * len(table) * table.n_columns > MOST_CELLS:
        raise ValueError(
            f"the draws would pass {MOST_CELLS:,} cells: use fewer rows or num_samples"
        )
    mean, std = lvm.latent_mean_, lvm.latent_std_
    if X is not None:
        mean, std = lvm._for_rows(table, lambda _, __, found: (found.mean, found.std))

    model, posterior = lvm.model_, lvm.model_.decoder.posterior
    rows, whitener = table.rows(slice(None), posterior.mean), model.decoder.whitener()
    local = torch.tensor(np.hstack([mean, np.log(std)])).to(posterior.mean)
    generator = torch.Generator(local.device).manual_seed(options.seed_of(random_state))
    records = []
    for _ in range(num_samples):
        latent, log_guide = draw_latents(
            lvm.guide_, local, normal_like(local, mean.shape, generator)
        )
        features = model.decoder.features(latent, rows.covariates, whitener)
        F = draw_function(*features, posterior, generator)
        squares = (rows.values - F).square() * (1 if rows.observed is None else rows.observed)
        squares = squares if model.coupling == "cell" else squares.sum(-1)
        replicate = F + model.noise.push(normal_like(F, F.shape, generator))
        records.append((latent, F, replicate, model.noise.log_bound(squares, rows), log_guide))
    latents, fitted, replicates, logs, log_guides = (
        torch.stack(part).cpu().numpy()[None] for part in zip(*records, strict=True)
    )

    observed = read(table.source, slice(None)).astype(float)
    draws = {
        "X": (latents / lvm._lengthscale)[..., lvm.axis_order_],
        "fitted": fitted * lvm.scale_ + lvm.center_,
        "Y": replicates * lvm.scale_ + lvm.center_,
    }
    if model.coupling != "joint":
        draws["log_likelihood"] = logs - ~np.isnan(observed) @ np.log(lvm.scale_)
    attrs = {"method": "SVI", "note": NOTE, "q": lvm.q_, "coupling": model.coupling}
    columns = inputs.column_names(lvm)
    return to_arviz(draws, {"log_guide": log_guides}, observed, names, columns, attrs)
