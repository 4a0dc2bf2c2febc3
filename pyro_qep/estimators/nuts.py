"""NUTS on a small table, started from an SVI fit."""

import warnings
from typing import Any

import numpy as np
from joblib import Parallel, cpu_count, delayed
from torch import nn

from ..diagnostics import symmetry
from ..inference.exact import POSTERIORS, DensePosterior, sample
from ..kernels import Linear
from ..lvm import QEPLVMGuide
from . import inputs, options
from .advice import FitWarning
from .draws import labelled
from .lvm import QEPLVM

MOST_ROWS, MOST_COLUMNS, MOST_COMPONENTS = 100, 200, 10


def run_nuts(
    Y: Any,
    n_components: int = 2,
    *,
    q: float | str = "learn",
    latent_q: float | str | None = None,
    coupling: str = "row",
    kernel: str | nn.Module = "rbf",
    standardize: str = "global",
    num_chains: int = 4,
    num_samples: int = 2000,
    warmup_steps: int | None = None,
    target_accept: float = 0.8,
    max_tree_depth: int = 5,
    n_jobs: int | None = None,
    random_state: Any = None,
) -> Any:
    """Sample X, the kernel's hyperparameters and the noise, and return ArviZ data.

    The model is ``QEPLVM``'s with shared noise, without inducing inputs or bounds. A learned q is
    held at its SVI value. The table has no gaps, and at most 100 rows and 200 columns.

    In the posterior, ``X`` is in the kernel's metric and aligned with the SVI embedding. Judge
    convergence on the invariants: ``distance``, ``noise`` and ``fitted``.

    :param warmup_steps: by default ``num_samples``, and at most 500.
    :param max_tree_depth: trajectories are short by default, because rows also jump between them.
    :param n_jobs: chains to run at a time; by default one a core.
    """
    sampler = Sampler(num_chains, num_samples, warmup_steps, target_accept, max_tree_depth, n_jobs)
    seed = options.seed_of(random_state)
    model = {"q": q, "latent_q": latent_q, "coupling": coupling, "kernel": kernel}
    return sampler.run(fit_small(Y, n_components, seed, standardize=standardize, **model), seed)


def fit_small(Y: Any, n_components: int, seed: int, **settings: Any) -> QEPLVM:
    """The SVI fit that the chains start from. What NUTS cannot take is refused first."""
    settings = {"standardize": "global", **settings}
    if settings.setdefault("noise", "shared") != "shared":
        raise ValueError("NUTS takes noise='shared'. Use SVI (QEPLVM) for the other kinds.")
    lvm = QEPLVM(n_components, random_state=seed, dtype="float64", verbose=False, **settings)
    options.check(lvm)
    shape = np.shape(Y)
    if (
        len(shape) == 2 and (shape[0] > MOST_ROWS or shape[1] > MOST_COLUMNS)
    ) or n_components > MOST_COMPONENTS:
        raise ValueError(
            f"NUTS takes at most {MOST_ROWS} rows, {MOST_COLUMNS} columns and {MOST_COMPONENTS} "
            f"components, not a table of shape {shape} with {n_components}. Use SVI (QEPLVM, or "
            "pyro-qep fit), and validate on a subset."
        )
    if lvm.coupling not in POSTERIORS:
        raise ValueError(
            f"NUTS takes coupling={' or '.join(map(repr, POSTERIORS))}. "
            f"Use SVI (QEPLVM) for {lvm.coupling!r}."
        )
    if inputs.check_table(lvm, Y, reset=True)[1]:
        raise ValueError("NUTS cannot take missing values. Drop those rows, or use SVI (QEPLVM).")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All .* latent axes", FitWarning)
        return lvm.fit(Y)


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
        self.num_chains, self.n_jobs = num_chains, n_jobs or min(num_chains, cpu_count())
        self.settings = (
            num_samples,
            warmup_steps or min(num_samples, 500),
            target_accept,
            max_tree_depth,
        )

    def _chain(self, target: DensePosterior, guide: QEPLVMGuide, seed: int) -> tuple[dict, dict]:
        generator, noise = np.random.default_rng(seed), guide.model.noise.variance()
        start = target.start(guide.loc, guide.log_scale.exp(), noise, generator)
        draws, stats = sample(target, start, generator, *self.settings)
        return _stacked(draws), stats

    def run(self, lvm: QEPLVM, seed: int) -> Any:
        table, model = lvm._fit.training, lvm.model_
        assert table is not None
        kernel, Y = model.decoder.kernel, table.rows(slice(None), model.origin).values
        target = POSTERIORS[model.coupling](Y, model.n_components, lvm.q_, lvm.latent_q_, kernel)
        seeds = np.random.default_rng(seed).integers(2**31, size=self.num_chains).tolist()
        chains = Parallel(self.n_jobs)(delayed(self._chain)(target, lvm.guide_, s) for s in seeds)
        draws, stats = map(_stacked, zip(*chains, strict=True))

        if target.kernel.free:
            draws["X"] = symmetry.align(draws["X"], lvm.embedding_, not isinstance(kernel, Linear))
        else:
            scaled = lvm._fit.embedded(draws["X"])
            draws["X"] = symmetry.align(scaled, lvm.embedding_, shift=True)
        draws["distance"] = symmetry.distances(draws["X"])
        return labelled(lvm, draws, stats, table.source, lvm._fit.row_names, method="NUTS")


def _stacked(records: Any) -> dict[str, np.ndarray]:
    return {name: np.stack([np.asarray(r[name]) for r in records]) for name in records[0]}
