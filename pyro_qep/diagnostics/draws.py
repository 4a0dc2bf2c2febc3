"""A fit's guide as ArviZ data, in the user's units and names."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch

from ..data.arrays import Seed
from ..data.table import Table
from ..fit import Fit, options
from ..parts.draws import normal_like
from .data import ArviZData, to_arviz
from .svi import guide_draws

MOST_CELLS = 10**8
NOTE = (
    "Independent draws from a variational approximation, not a Markov chain. "
    "R-hat and effective sample sizes say nothing about its accuracy."
)
Draws = dict[str, np.ndarray]


def svi_to_arviz(
    fit: Fit,
    count: int,
    random_state: Seed,
    table: Table | None = None,
    names: Sequence[object] | None = None,
    warped: bool = True,
) -> ArviZData:
    """For the rows of ``table``, or for the training rows.

    ``warped`` adds the rows' joint motions to X. The mapping follows, so nothing else moves.
    """
    options.check_count(count, "num_samples")
    new = table is not None
    if table is None:
        table = fit.training
        names = fit.row_names
    if table is None:
        raise ValueError(
            "the model holds no table, as it was saved without one or that was too large to keep: "
            "pass the rows you want"
        )
    if count * len(table) * table.n_columns > MOST_CELLS:
        raise ValueError(f"the draws would pass {MOST_CELLS:,} cells: use fewer rows or samples")
    generator = fit.generator(random_state)
    embedder = fit.embedder()
    rows = table.rows(slice(None), embedder.like)
    moments = np.stack(embedder.over(table)) if new else fit.posterior.moments
    latents = islice(embedder.draws(rows, moments, generator), count)
    draws = guide_draws(embedder, latents, rows, generator)
    warp = fit.posterior.warp
    if warp is not None and warped:
        normal = normal_like(rows.values, (count, warp.root.size(-1)), generator)
        mean, std = torch.tensor(moments).to(rows.values)
        draws["X"] += warp.moves(fit.model, mean, std, normal).cpu().numpy()
    draws["X"] = fit.embedded(draws["X"])
    factors = fit.factor_moments(table, moments[0])
    if factors is not None:
        normal = normal_like(rows.values, (count, *factors[0].shape), generator)
        draws["X"][..., fit.noise_axes] = factors[0] + factors[1] * normal.cpu().numpy()
    stats = {"log_guide": draws.pop("log_guide")}
    return labelled(fit, draws, stats, table, names, method="SVI", note=NOTE)


def labelled(
    fit: Fit,
    draws: Draws,
    stats: Draws,
    table: Table,
    names: Sequence[object] | None,
    **notes: str,
) -> ArviZData:
    """ArviZ data from draws of a standardised table. Replicates keep to the columns' limits."""
    schema = fit.schema
    observed = table.cells.astype(float)
    draws["fitted"] = schema.unscaled(draws["fitted"])
    draws["Y"] = fit.limits.possible(schema.unscaled(draws["Y"]))
    if "log_likelihood" in draws:
        draws["log_likelihood"] -= ~np.isnan(observed) @ np.log(schema.scale)
    attrs = notes | {"q": fit.model.shape().item(), "coupling": fit.model.coupling}
    attrs["axes"] = fit.describe_axes()
    return to_arviz(draws, stats, observed, names, schema.labels, attrs)
