"""NUTS on a small table: its chains, how far SVI is from them, and whether to trust them."""

import inspect
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from .data.arrays import Seed, TableLike
from .data.frames import index_of
from .diagnostics import INVARIANTS, convergence, problems, symmetry
from .diagnostics.data import ArviZData
from .diagnostics.draws import latent_draws
from .diagnostics.sampler import Sampler
from .estimators import QEPLVM
from .fit import Fit, options, prepare, scripts
from .fit.checking import opened
from .inference.exact import POSTERIORS
from .lvm import QEPLVMModel
from .text import FitWarning

MOST_ROWS = 100
MOST_COLUMNS = 200
CHECKED_ROWS = 60  # of a fitted model's table
MOST_COMPONENTS = 10
_FITTED_CHAINS: dict[str, Any] = {"num_samples": 1000}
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
    :ivar note: which rows were checked, if not the fit's own.
    """

    table: pd.DataFrame
    moments: pd.DataFrame
    problems: list[str]
    nuts: ArviZData
    lvm: QEPLVM
    note: str = ""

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
        table = self.table.to_string(float_format="{:.3f}".format, na_rep="-")
        return f"{table}\n\n{self.verdict} {self.note}".rstrip()


def run_nuts(
    Y: TableLike,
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
    random_state: Seed = None,
) -> ArviZData:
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
    lvm = fit_small(Y, n_components, seed, standardize=standardize, **model)
    return sampler.run(lvm._fit, seed)


def fit_small(Y: TableLike, n_components: int, seed: int, **settings: Any) -> QEPLVM:
    """The SVI fit that the chains start from. What NUTS cannot take is refused first."""
    settings = {"standardize": "global", "dtype": "float64", "verbose": False, **settings}
    if settings.setdefault("noise", "shared") != "shared":
        raise ValueError("for noise that is not 'shared', fit by SVI and call validate(lvm)")
    lvm = QEPLVM(n_components, random_state=seed, **settings)
    options.check(lvm.get_params(deep=False))
    shape = np.shape(opened(Y)[0])
    if (
        len(shape) == 2 and (shape[0] > MOST_ROWS or shape[1] > MOST_COLUMNS)
    ) or n_components > MOST_COMPONENTS:
        raise ValueError(
            f"NUTS takes at most {MOST_ROWS} rows, {MOST_COLUMNS} columns and {MOST_COMPONENTS} "
            f"components, not a table of shape {shape} with {n_components}. Use SVI (QEPLVM, or "
            "pyro-qep fit); validate(lvm) then takes a subset."
        )
    if lvm.coupling not in POSTERIORS:
        raise ValueError(
            f"NUTS takes coupling={' or '.join(map(repr, POSTERIORS))}. "
            f"Use SVI (QEPLVM) for {lvm.coupling!r}."
        )
    with warnings.catch_warnings(action="ignore"):  # The fit gives them again.
        if prepare(Y, lvm.get_params(deep=False)).table.gaps:
            raise ValueError(
                "the table has missing values or wild cells: drop those rows, or fit it by SVI "
                "(QEPLVM) and call validate(lvm)"
            )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All .* latent axes", FitWarning)
        return lvm.fit(Y)


def validate(
    Y: TableLike | QEPLVM,
    n_components: int | None = None,
    *,
    X: TableLike | None = None,
    random_state: Seed = None,
    **settings: Any,
) -> Validation:
    """Compare SVI with NUTS, for a fitted ``QEPLVM`` or for a table.

    ``validate(lvm)`` checks that very model: its scaling, gaps, q, kernel and the shape of its
    noise. Of more than 60 rows it takes a subset. Its options are the sampler's, in ``run_nuts``.

    ``validate(Y, n_components)`` fits a model with shared noise first, by default with two axes.
    NUTS then samples the kernel too. Its options are those of ``run_nuts``.

    :param X: with ``lvm``, the rows to check it on; by default those that it kept.
    """
    chains = {name: settings.pop(name) for name in _SAMPLER_OPTIONS if name in settings}
    seed = options.seed_of(random_state)
    note = ""
    if isinstance(Y, QEPLVM):
        settings.pop("verbose", None)
        for name in [*settings, *([] if n_components is None else ["n_components"])]:
            raise ValueError(f"validate(lvm) checks the model as fitted, so it takes no {name}")
        sampler = Sampler(**_FITTED_CHAINS | chains)
        lvm, note = _on_few_rows(Y, X, seed)
    elif X is None:
        sampler = Sampler(**chains)
        lvm = fit_small(Y, 2 if n_components is None else n_components, seed, **settings)
    else:
        raise ValueError("X goes with a fitted model: call validate(lvm, X=...) or validate(table)")
    nuts = sampler.run(lvm._fit, seed, held=isinstance(Y, QEPLVM))
    found = convergence(nuts)
    svi = _svi_invariants(lvm, seed)
    parts = {}
    for name in INVARIANTS:
        exact = nuts.posterior[name].to_numpy()
        exact = exact.reshape(-1, exact[0, 0].size)
        ours = svi[name].reshape(len(svi[name]), -1)
        columns = exact.mean(0), exact.std(0), ours.mean(0), ours.std(0)
        names = "NUTS mean", "NUTS spread", "SVI mean", "SVI spread"
        parts[name] = pd.DataFrame(dict(zip(names, columns, strict=True)))
    table = pd.DataFrame({name: _agreement(part) for name, part in parts.items()}).T.join(found)
    both = pd.concat(parts, names=["quantity", "number"])
    return Validation(table, both, problems(nuts, found), nuts, lvm, note)


def _refuse_unsampled(fit: Fit) -> None:
    model = fit.model
    side = fit.schema.side
    features = {
        f"coupling={model.coupling!r}": model.coupling not in POSTERIORS,
        "a likelihood other than 'continuous'": set(fit.schema.kinds.values()) != {"continuous"},
        "hidden layers": model.hidden,
        "views": fit.schema.columns.views,
        "covariates": model.n_covariates,
        "time": side.timed,
        "prior_mean or prior_std": model.latents.side(slice(0)),
        "censored cells": fit.training is not None and "censored" in fit.training.side,
        "a model_class of your own": type(model) is not QEPLVMModel,
        f"more than {MOST_COLUMNS} columns": model.n_columns > MOST_COLUMNS,
    }
    for name in [name for name, present in features.items() if present]:
        raise ValueError(f"NUTS cannot take {name}. Judge this model on held-out rows, by kfold.")


def _on_few_rows(lvm: QEPLVM, X: TableLike | None, seed: int) -> tuple[QEPLVM, str]:
    """The estimator itself if it can be, and a note if it is not."""
    fit = lvm._fit
    _refuse_unsampled(fit)
    table = fit.training if X is None else fit.read(X)
    if table is None:
        raise ValueError(
            "the model holds no table, as it was saved without one or that was too large to keep: "
            "call validate(lvm, X=table)"
        )
    if X is None and len(table) <= CHECKED_ROWS:
        return lvm, ""
    index = np.sort(np.random.default_rng(seed).permutation(len(table))[:CHECKED_ROWS])
    names = fit.row_names if X is None else index_of(X)
    names = index if names is None else np.asarray(names)[index]
    part = replace(scripts.on_rows(fit, table.subset(index)), row_names=names.tolist())
    which = "the given" if len(index) == len(table) else f"{len(index)} of"
    note = (
        f"This is on {which} {len(table)} rows, to which SVI fitted the latents and the "
        "mapping again, with the model's kernel, noise and q held."
    )
    return type(lvm)._of(part), note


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
    fit = lvm._fit
    pinned, moved = latent_draws(fit, 1000, seed)
    X = fit.embedded(moved)
    fitted = fit.decode(pinned.reshape(-1, pinned.shape[-1]))[0].reshape(*X.shape[:2], -1)
    noise = np.full(2, lvm.model_.noise.variance().item())
    return {"distance": symmetry.distances(X), "fitted": fitted, "noise": noise}
