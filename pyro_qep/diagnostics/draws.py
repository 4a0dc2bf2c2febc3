"""A fit's guide as ArviZ data, in the user's units and names."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch

from ..data.arrays import Seed
from ..data.table import Table
from ..fit import Fit, options
from ..parts.draws import normal_like
from . import doubt
from .data import ArviZData, Dims, to_arviz
from .own import own_draws
from .svi import guide_draws

MOST_CELLS = 10**8
NOTE = (
    "Independent draws from a variational approximation, not a Markov chain. "
    "R-hat and effective sample sizes say nothing about its accuracy. "
    "q, the noise and the kernel are drawn apart from the rest, by a Laplace approximation; "
    "that of q and the noise rests on {} rows. To compare models, use pyro_qep.kfold."
)
Draws = dict[str, np.ndarray]


def svi_to_arviz(
    fit: Fit,
    count: int,
    random_state: Seed,
    table: Table | None = None,
    names: Sequence[object] | None = None,
) -> ArviZData:
    """For the rows of ``table``, or for the training rows.

    X has the rows' joint motions. The mapping follows those, so nothing else moves.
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
    own = own_draws(fit.model, draws["X"][0], rows, generator)
    draws["X"] = fit.embedded(draws["X"] + _motions(fit, moments, count, generator))
    factors = fit.factor_moments(table, moments[0])
    if factors is not None:
        normal = normal_like(rows.values, (count, *factors[0].shape), generator)
        draws["X"][..., fit.noise_axes] = factors[0] + factors[1] * normal.cpu().numpy()
    stats = {"log_guide": draws.pop("log_guide")}
    source = table if fit.training is None else fit.training
    seen = source is fit.training or len(source) == fit.model.n_rows
    source = doubt.noise_rows(source)
    fresh = np.random.default_rng(generator.initial_seed())
    shared = doubt.noise_draws(fit, source, seen, count, fresh)
    shared |= doubt.kernel_draws(fit, count, fresh)
    for name, value in own.groups.pop("posterior", {}).items():
        shared[f"own.{name}" if name in shared or name in draws else name] = value[0]
    dims: Dims = dict.fromkeys(own.by_row, ("row",))
    if "lengthscale" in shared and shared["lengthscale"].shape[1:] == (fit.model.n_components,):
        shared["lengthscale"] = shared["lengthscale"][:, fit.posterior.axis_order]
        dims["lengthscale"] = ("axis",)
    draws |= {name: value[None] for name, value in shared.items()}
    note = NOTE.format(len(source))
    return labelled(fit, draws, stats, table, names, dims, own.groups, method="SVI", note=note)


def _motions(
    fit: Fit, moments: np.ndarray, count: int, generator: torch.Generator
) -> np.ndarray | float:
    warp = fit.posterior.warp
    if warp is None:
        return 0.0
    mean, std = torch.tensor(moments).to(fit.model.origin.double())
    normal = normal_like(mean, (count, warp.root.size(-1)), generator)
    return warp.moves(fit.model, mean, std, normal).cpu().numpy()


@torch.no_grad()
def latent_draws(fit: Fit, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The training rows' latents under the guide, and the same with their joint motions."""
    assert fit.training is not None
    generator = fit.generator(seed)
    embedder = fit.embedder()
    moments = fit.posterior.moments
    draws = embedder.draws(fit.training.rows(slice(None), embedder.like), moments, generator)
    pinned = torch.stack([X for X, _ in islice(draws, count)]).cpu().numpy()
    return pinned, pinned + _motions(fit, moments, count, generator)


def labelled(
    fit: Fit,
    draws: Draws,
    stats: Draws,
    table: Table,
    names: Sequence[object] | None,
    dims: Dims,
    own: dict[str, Draws],
    **notes: str,
) -> ArviZData:
    """ArviZ data from draws of a standardised table. Replicates keep to the columns' limits."""
    schema = fit.schema
    observed = table.cells.astype(float)
    draws["fitted"] = schema.unscaled(draws["fitted"])
    draws["Y"] = fit.limits.possible(schema.unscaled(draws["Y"]))
    attrs = notes | {"q": fit.model.shape().item(), "coupling": fit.model.coupling}
    attrs["axes"] = fit.describe_axes()
    return to_arviz(draws, stats, observed, names, schema.labels, attrs, dims, own)
