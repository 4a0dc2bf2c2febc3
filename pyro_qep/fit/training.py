"""The one function that makes a ``Fit``, and its rounds for a table with censored cells."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from sklearn.utils.validation import check_array

from ..data import canonical
from ..data.arrays import to_numpy
from ..data.table import Table, blocks, read
from ..files import read_archive
from ..inference.fitting import Fitting
from ..inference.train.checkpoint import STAGES, Checkpoint, Reader
from ..inference.train.workers import Workers
from ..kinds import Kind, Limits
from ..lvm import QEPLVMGuide, QEPLVMModel, inspect
from ..lvm.assembly import layer_class
from . import advice, censoring, options, posterior
from .fit import KEPT_CELLS, Course, Fit
from .options import Options
from .prepare import Prepared
from .schema import Schema
from .settings import Settings
from .threads import numpy_on_one_thread

_ROUNDS = 2  # of a censored fit, after its first
_ROUND_STEPS = 150
#: What a checkpoint's fingerprint leaves out: options that do not steer training, and these values.
_HARMLESS = (
    *("bounds", "checkpoint", "checkpoint_every", "distributed", "verbose", "device", "init"),
    *("random_state", "scoring", "latent_prior", "noise_axes"),
)
_UNSAID: Options = {
    "noise": "shared",
    "likelihood": "continuous",
    "hidden": (),
    "views": None,
    "covariate_effect": "linear",
    "dynamics": "smooth",
}


def fit_table(prepared: Prepared, read: Reader = read_archive) -> Fit:
    """``train`` or, with censored cells, stochastic EM: train on draws, draw again, and go on."""
    schema = prepared.schema
    settings = prepared.settings
    table = prepared.table
    limits = Limits.of(schema.ranges, settings["bounds"], schema.columns, schema.labels)
    intervals = censoring.intervals(table, limits)
    if intervals is None:
        fit = train(schema, settings, table, read=read)
    else:
        fit = _placed(_rounds(schema, settings, intervals, read), table)
    return fit if fit.training is None else replace(fit, row_names=prepared.row_names)


def _rounds(schema: Schema, given: Settings, intervals: censoring.Intervals, read: Reader) -> Fit:
    """They share ``max_iter``. Only the last trains an encoder, for all the steps left."""
    layer_class(given["coupling"]).refuse("censored cells")
    generator = np.random.default_rng(0)  # The same in every worker, and after a checkpoint.
    most = given["max_iter"]
    rounds = min(_ROUNDS, most - 1)
    steps = min(max(most // 4, 1), _ROUND_STEPS)
    first = given.changed(max_iter=most - rounds * steps, encoder=given["encoder"] and not rounds)
    fit = train(schema, first, intervals.holding(intervals.start(generator)), read=read)
    for left in reversed(range(rounds)):
        if fit.course.interrupted:
            break
        settings = fit.settings.changed(checkpoint=None, max_iter=steps)
        if given["encoder"] and not left:
            settings = settings.changed(encoder=True, max_iter=most - len(fit.course.elbo_history))
        values = intervals.law(fit).ppf(generator.random(len(intervals.given)))
        more = train(fit.schema, settings, intervals.holding(values), fit.guide)
        fit = replace(more, course=fit.course.followed_by(more.course))
    kept = given.given | {"encoder": fit.settings["encoder"]}
    return replace(fit, settings=replace(fit.settings, given=kept))


def _placed(fit: Fit, table: Table) -> Fit:
    """With the rows where ``transform`` puts them, and not where the last draws did."""
    table = censoring.settled(fit, table)
    moments = np.stack(fit.embedder().over(table))
    factors = fit.factor_moments(table, moments[0])
    return replace(fit, posterior=replace(fit.posterior, moments=moments, factor_moments=factors))


def train(
    schema: Schema,
    settings: Settings,
    table: Table,
    warm: QEPLVMGuide | None = None,
    *,
    seek_constants: bool = True,
    read: Reader = read_archive,
) -> Fit:
    """Train on a checked table, from the starts or from the pair ``warm``.

    A warm pair has its layers already, so ``settings`` must then be those of its fit.

    :param read: gives a checkpoint's contents.
    """
    workers = Workers(settings["distributed"])
    if settings["distributed"]:
        layer_class(settings["coupling"]).refuse("distributed=True")
    seed = workers.agree(options.seed_of(settings["random_state"]))
    stages = STAGES
    checkpoint = None
    if settings["checkpoint"] is not None:
        place = settings["checkpoint"], settings["checkpoint_every"]
        checkpoint = Checkpoint(*place, _fingerprint(settings.given, table), workers, read)
        seed = checkpoint.seed(seed)
        stages = checkpoint.stages
    if "constants" in stages and seek_constants and warm is None:
        schema, settings = _less_constants(schema, settings, table)
    table = replace(table, scale=schema.scale)
    order, back = _arrangement(table, settings, stages)
    if warm is None:
        settings = replace(settings, n_inducing=min(settings.n_inducing, len(order)))
    shallow = partial(settings.pair, schema, encoder=False, shallow=True)
    fitting = Fitting(
        build=partial(_inspected, schema, settings, cache(advice.warn)),  # once for all starts
        shallow=shallow if settings["hidden"] else None,
        init=_start(settings, len(table), order),
        encoder=settings["encoder"],
        max_iter=settings["max_iter"],
        tolerance=settings["tol"] * max(table.n_columns, 100) / 3,
        batch_size=options.batch_size_of(settings["batch_size"], settings["coupling"], len(order)),
        seed=seed,
        verbose=settings["verbose"],
        workers=workers,
        checkpoint=checkpoint,
    )
    moved = not np.array_equal(order, np.arange(len(table)))
    taught = replace(table, side=table.side | {"index": np.arange(len(table))})
    taught = taught.subset(order) if moved else taught
    with numpy_on_one_thread(), fitting.run(taught, warm) as trainer:
        found = posterior.read(trainer.guide, taught, schema, settings)
    if moved:
        found = found.taken(back)
        trainer.guide.take(torch.from_numpy(back).to(trainer.model.origin.device))
    bounds, shapes = trainer.history.T.copy()
    converged = trainer.schedule.converged and not trainer.interrupted
    course = Course(bounds, shapes, fitting.start_bounds, converged, trainer.interrupted)
    small = len(table) * table.n_columns <= KEPT_CELLS
    kept = replace(table, source=table.cells.astype(float)) if small else None
    return Fit(schema, settings, trainer.guide, found, course, kept)


def _arrangement(table: Table, settings: Settings, stages: list[str]) -> tuple[np.ndarray, ...]:
    """The rows to train on, in order, and each row's place among them.

    A model of the user's own may tell copies apart by their index.
    """
    kept = back = np.arange(len(table))
    if "copies" in stages and settings.model_class is QEPLVMModel:
        kept, back = canonical.without_copies(table)
    if "order" not in stages:
        return kept, back
    order = canonical.row_order(table if len(kept) == len(table) else table.subset(kept))
    return kept[order], order.argsort()[back]


def _start(settings: Settings, n_rows: int, order: np.ndarray) -> str | np.ndarray:
    if isinstance(settings["init"], str):
        return settings["init"]
    init = check_array(to_numpy(settings["init"]), dtype=float, input_name="init")
    if len(init) != n_rows or init.shape[1] > settings["n_components"]:
        raise ValueError(f"init must have {n_rows} rows and at most n_components columns")
    return init[order]


def _fingerprint(given: Options, table: Table) -> str:
    settings = {
        name: value
        for name, value in given.items()
        if name not in _HARMLESS and (name, value) not in _UNSAID.items()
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
    if settings["latent_prior"] == "mixture" and not model.takes_mixture:
        raise ValueError(
            "latent_prior='mixture' cannot go with prior_mean, prior_std, time, coupling='joint', "
            "or a prior or site of your own on X"
        )
    return guide


def _less_constants(schema: Schema, settings: Settings, table: Table) -> tuple[Schema, Settings]:
    """One noise for all columns keeps them, as it does an image's corners."""
    kinds = schema.columns.kinds
    constant = [j for j in canonical.constant_columns(table) if not kinds or kinds[j] == Kind()]
    one_noise = settings.noise == "shared" or settings["coupling"] == "joint"
    if one_noise or len(constant) == table.n_columns:
        return schema, settings
    scale = schema.scale.copy()
    scale[constant] = 1
    return replace(schema, scale=scale), replace(settings, constant=tuple(constant))
