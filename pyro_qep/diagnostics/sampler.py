"""Chains of NUTS that start from a fit."""

from collections.abc import Sequence

import numpy as np
from joblib import Parallel, cpu_count, delayed

from ..fit import Fit, options
from ..inference.exact import POSTERIORS, DensePosterior, sample
from ..lvm import QEPLVMGuide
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

    def _chain(self, target: DensePosterior, guide: QEPLVMGuide, seed: int) -> tuple[Draws, Draws]:
        generator = np.random.default_rng(seed)
        noise = guide.model.noise.variance()
        start = target.start(guide.loc, guide.log_scale.exp(), noise, generator)
        draws, stats = sample(target, start, generator, *self.settings)
        return _stacked(draws), stats

    def run(self, fit: Fit, seed: int) -> ArviZData:
        model = fit.model
        assert fit.training is not None
        Y = fit.training.rows(slice(None), model.origin).values
        shapes = model.shape().item(), model.latent_q().item()
        target = POSTERIORS[model.coupling](Y, model.n_components, *shapes, model.decoder.kernel)
        seeds = np.random.default_rng(seed).integers(2**31, size=self.num_chains).tolist()
        chains = Parallel(self.n_jobs)(delayed(self._chain)(target, fit.guide, s) for s in seeds)
        draws, stats = map(_stacked, zip(*chains, strict=True))
        scaled = draws["X"] if target.kernel.free else fit.embedded(draws["X"])
        shift = not (target.kernel.free and model.decoder.linear)
        draws["X"] = symmetry.align(scaled, fit.embedding[0], shift)
        draws["distance"] = symmetry.distances(draws["X"])
        dims: Dims = {"lengthscale": ("rank",)}
        return labelled(fit, draws, stats, fit.training, fit.row_names, dims, {}, method="NUTS")


def _stacked(records: Sequence[Draws]) -> Draws:
    return {name: np.stack([np.asarray(r[name]) for r in records]) for name in records[0]}
