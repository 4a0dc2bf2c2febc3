"""From a table and options to a ``Fit``: standardise, train the pair, and read the result."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_array

from ..data import canonical, wild
from ..data.arrays import to_numpy, to_table
from ..data.scaling import Spreads
from ..data.side import Side
from ..data.table import Table, blocks, read
from ..inference.fitting import Fitting
from ..inference.train.checkpoint import Checkpoint
from ..inference.train.workers import Workers
from ..kinds import Columns, Kind, Limits
from ..lvm import QEPLVMGuide, inspect
from ..parts import Likelihood
from . import advice, censoring, inputs, options, posterior
from .fit import Course, Fit
from .fitted import Fitted
from .schema import Schema
from .settings import Settings

KEPT_CELLS = 250_000
_HARMLESS = "bounds checkpoint checkpoint_every distributed verbose device init random_state"


def prepare(lvm: Fitted, X: Any, side: dict[str, Any]) -> tuple[Schema, Settings, Table]:
    """``lvm`` is a fresh estimator, which takes the columns' names as they are checked."""
    options.check(lvm)
    options.check_count(lvm.checkpoint_every, "checkpoint_every")
    options.check_bounds(lvm.bounds)
    own = isinstance(lvm.likelihood, Likelihood)
    if own and (lvm.coupling != "row" or lvm.noise not in ("auto", "shared") or lvm.views):
        raise ValueError("a likelihood of your own cannot go with coupling, noise or views")
    if len(getattr(X, "shape", ())) == 2:
        options.check_memory(lvm, *X.shape)
    columns = Columns.learn(X := to_table(X), lvm.likelihood, lvm.views)
    source, gaps = inputs.check_table(lvm, X, True, columns)
    source, gaps, limits = _limited(lvm, source, gaps, columns)
    spreads, n_rows = (
        Spreads.of(source, lvm.standardize, columns.raw, columns.views),
        source.shape[0],
    )
    advice.check_columns(lvm, spreads)
    center, scale, units = spreads.center.copy(), spreads.scales(), spreads.scales()
    center[columns.raw], scale[columns.raw] = 0, 1
    total, names = float(((spreads.spread / units) ** 2).sum()), inputs.labels_of(lvm)
    schema = Schema(
        columns,
        Side.learn(n_rows, lvm.n_components, **side),
        center,
        scale,
        units,
        total,
        names,
        None,
        limits,
    )
    advice.check_kinds(lvm, schema, source)
    resolved = spreads.noise(lvm.noise), min(lvm.n_inducing, n_rows), lvm.noise_floor
    settings = Settings(lvm.get_params(deep=False), lvm.model_class, *resolved)
    return schema, settings, schema.table(source, gaps, **side)


def fit(lvm: Fitted, X: Any, side: dict[str, Any]) -> Fit:
    found = censoring.trained(train, *prepare(lvm, X, side))
    if found.training is not None and isinstance(X, pd.DataFrame):
        found = replace(found, row_names=inputs.plain_names(X.index))
    advice.review(found)
    return found


def _limited(lvm: Fitted, source: Any, gaps: bool, columns: Columns) -> tuple[Any, bool, Any]:
    """The table without its wild cells, whether it then has gaps, and its limits."""
    if lvm.bounds is None:
        return source, gaps, None
    fences, names = wild.fences(source), inputs.column_names(lvm)
    fences[:, columns.with_levels] = [[-np.inf], [np.inf]]
    tamed, places = wild.tamed(source, fences)
    maskable = options.layer_class(lvm.coupling).factorises
    advice.name_wild_cells(source, places, names, maskable)
    if maskable:
        source, gaps = tamed, gaps or bool(len(places))
    else:
        fences[:] = [[-np.inf], [np.inf]]
    return source, gaps, Limits.learn(source, lvm.bounds, columns, names, fences)


def _fingerprint(given: dict[str, Any], table: Table) -> str:
    """Options that are as in an earlier format are left out, so that its checkpoints resume."""
    settings = {
        name: value
        for name, value in given.items()
        if name not in [*_HARMLESS.split(), "scoring", "latent_prior", "noise_axes"]
        and (name, value) not in options.AS_BEFORE.items()
    }
    seed = given["random_state"] if isinstance(given["random_state"], int | np.integer) else None
    digest = hashlib.sha256(repr((settings, seed, table.source.shape)).encode())
    for part in blocks(*table.source.shape):
        digest.update(read(table.source, part).tobytes())
    for side in (*table.side.values(), given["init"]):
        digest.update(np.asarray(to_numpy(side)).tobytes())
    return digest.hexdigest()


def _inspected(
    schema: Schema, settings: Settings, warn: Callable[[str], None], table: Table, encoder: bool
) -> QEPLVMGuide:
    guide = settings.pair(schema, table, encoder)
    model = guide.model
    if schema.side.extra and (model.plain or not model.takes_extra):
        raise ValueError("extra needs a model_class of your own, whose forward takes extra=")
    few = np.arange(13 if len(table) != 13 else 12) % len(table)  # Not as many as the table has.
    for note in inspect(model, table.rows(few, model.origin)[:]):
        warn(note)
    if settings["latent_prior"] == "mixture" and not (model.latents.alike and model.stock):
        raise ValueError(
            "latent_prior='mixture' cannot go with prior_mean, prior_std, time, coupling='joint', "
            "or a prior or site of your own on X"
        )
    return guide


def _less_constants(schema: Schema, settings: Settings, table: Table) -> tuple[Schema, Settings]:
    """One noise for all columns keeps them, as it does an image's corners."""
    kinds, scale = schema.columns.kinds, schema.scale.copy()
    constant = [j for j in canonical.constant_columns(table) if not kinds or kinds[j] == Kind()]
    if settings.noise == "shared" or settings["coupling"] == "joint" or len(constant) == len(scale):
        return schema, settings
    scale[constant] = 1
    return replace(schema, scale=scale), replace(settings, constant=tuple(constant))


def train(
    schema: Schema,
    settings: Settings,
    table: Table,
    warm: QEPLVMGuide | None = None,
    *,
    seek_constants: bool = True,
) -> Fit:
    """Train on a checked table, from the starts or from the pair ``warm``.

    A warm pair has its layers already, so ``settings`` must then name its constant columns.
    """
    workers, init = Workers(settings["distributed"]), settings["init"]
    if settings["distributed"]:
        options.layer_class(settings["coupling"]).refuse("distributed=True")
    if not isinstance(init, str):
        init = check_array(to_numpy(init), dtype=float, input_name="init")
        if len(init) != len(table) or init.shape[1] > settings["n_components"]:
            raise ValueError(f"init must have {len(table)} rows and at most n_components columns")
    seed, checkpoint = workers.agree(options.seed_of(settings["random_state"])), None
    if (path := settings["checkpoint"]) is not None:
        fingerprint = _fingerprint(settings.given, table)
        checkpoint = Checkpoint(path, settings["checkpoint_every"], fingerprint, workers)
        seed = checkpoint.seed(seed)
    order = np.arange(len(table))
    if not (checkpoint and checkpoint.older):
        if seek_constants and warm is None:
            schema, settings = _less_constants(schema, settings, table)
        order, table = canonical.row_order(table), replace(table, scale=schema.scale)
        init = init if isinstance(init, str) else init[order]
    shallow = partial(settings.pair, schema, encoder=False, shallow=True)
    fitting = Fitting(
        build=partial(_inspected, schema, settings, cache(advice.warn)),  # once for all starts
        shallow=shallow if settings["hidden"] else None,
        init=init,
        encoder=settings["encoder"],
        max_iter=settings["max_iter"],
        tolerance=settings["tol"] * max(table.n_columns + 10, 100),
        batch_size=options.batch_size_of(settings["batch_size"], settings["coupling"], len(table)),
        seed=seed,
        verbose=settings["verbose"],
        workers=workers,
        checkpoint=checkpoint,
    )
    numbered = replace(table, side=table.side | {"index": np.arange(len(table))})
    shuffled = (np.diff(order) < 0).any()
    with fitting.run(numbered := numbered.subset(order) if shuffled else numbered, warm) as trainer:
        found = posterior.read(trainer.guide, numbered, schema.columns.views, settings.mixture)
        factors = settings["noise_axes"] and settings.noise in ("auto", "full")
        found = posterior.completed(found, trainer.guide, numbered, factors)
    if shuffled:
        found, back = found.reordered(order.argsort()), torch.from_numpy(order.argsort())
        for part in (*trainer.guide.store.by_row(), *trainer.model.latents.by_row()):
            part.data.copy_(part[back.to(part.device)])
    converged, (bounds, shapes) = trainer.schedule.converged, trainer.history.T.copy()
    stopped = trainer.interrupted
    course = Course(bounds, shapes, fitting.start_bounds, converged and not stopped, stopped)
    if len(table) * table.n_columns > KEPT_CELLS:
        return Fit(schema, settings, trainer.guide, found, course)
    kept = replace(table, source=np.array(read(table.source, slice(None)), float))
    return Fit(schema, settings, trainer.guide, found, course, kept)
