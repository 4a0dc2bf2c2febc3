"""Chains of NUTS that start from a fit."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from joblib import Parallel, cpu_count, delayed

from ..fit import Fit, options
from ..inference.exact import POSTERIORS, ColumnPosterior, DensePosterior, sample
from . import symmetry
from .data import ArviZData, Dims
from .draws import Draws, labelled


class Sampler:
    def __init__(
        self,
        num_chains: int = 4,
        num_samples: int = 2000,
        warmup_steps: int | None = None,
        target_accept: float = 0.8,
        max_tree_depth: int = 5,
        n_jobs: int | None = None,
    ) -> None:
        options.check_count(num_chains, "num_chains")
        options.check_count(num_samples, "num_samples", least=4)
        options.check_count(warmup_steps, "warmup_steps", None)
        options.check_count(max_tree_depth, "max_tree_depth")
        if not 0 < target_accept < 1:
            raise ValueError(f"target_accept must lie between 0 and 1, not {target_accept!r}")
        self.num_chains = num_chains
        self.n_jobs = n_jobs or min(num_chains, cpu_count())
        self.settings = (
            num_samples,
            warmup_steps or min(num_samples, 500),
            target_accept,
            max_tree_depth,
        )

    def _chain(
        self, target: DensePosterior, moments: np.ndarray, noise: float, seed: int
    ) -> tuple[Draws, Draws]:
        generator = np.random.default_rng(seed)
        start = target.start(moments[0], moments[1], noise, generator)
        draws, stats = sample(target, start, generator, *self.settings)
        return _stacked(draws), stats

    def run(self, fit: Fit, seed: int, held: bool = False) -> ArviZData:
        """:param held: keep the fit's kernel, in place of sampling it under ``HYPERPRIORS``."""
        model = fit.model
        assert fit.training is not None
        target = _target(fit)
        noise = model.noise.variance().item()
        if held:
            target.hold(noise)
        seeds = np.random.default_rng(seed).integers(2**31, size=self.num_chains).tolist()
        chain = delayed(partial(self._chain, target, fit.posterior.moments, noise))
        draws, stats = map(_stacked, zip(*Parallel(self.n_jobs)(map(chain, seeds)), strict=True))
        for name in ("fitted", "Y"):
            draws[name] = model.join([torch.from_numpy(draws[name])]).numpy()
        order = fit.posterior.axis_order
        scaled = draws["X"][..., order] if target.kernel.free else fit.embedded(draws["X"])
        shift = not (target.kernel.free and model.decoder.linear)
        draws["X"] = symmetry.align(scaled, fit.embedded(fit.latents[0]), shift)
        draws["distance"] = symmetry.distances(draws["X"])
        dims: Dims = {"lengthscale": ("rank",)}
        return labelled(fit, draws, stats, fit.training, fit.row_names, dims, {}, method="NUTS")


@torch.no_grad()
def _target(fit: Fit) -> DensePosterior:
    assert fit.training is not None
    model = fit.model
    (layer,) = model.layers
    rows = fit.training.rows(slice(None), model.origin.double())
    f, rows = layer.at(torch.tensor(fit.posterior.moments[0]).to(rows.values), rows)
    Y = rows.values if rows.observed is None else rows.values / rows.observed
    shapes = model.shape().item(), model.latent_q().item()
    common = Y, model.n_components, *shapes, layer.mapping.kernel
    frame = layer.likelihood.frame
    if frame.gains is None and rows.observed is None:
        return POSTERIORS[model.coupling](*common)
    eye = torch.eye(Y.size(1)).to(Y)
    gain = eye.diagonal() if frame.gains is None else frame.gains
    parts = frame.whiten(eye), gain, frame.decode(f.mean)
    return ColumnPosterior(*common, *(part.cpu().numpy() for part in parts))


def _stacked(records: Sequence[Draws]) -> Draws:
    return {name: np.stack([np.asarray(r[name]) for r in records]) for name in records[0]}
