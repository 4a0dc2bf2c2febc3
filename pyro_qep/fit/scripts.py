"""Pairs that are trained outside ``fit``: started as it starts them, and made into a ``Fit``."""

import copy
import hashlib
from dataclasses import dataclass, replace

import numpy as np
import pyro
import torch
from torch import Tensor, nn

from ..data.arrays import TableLike
from ..data.table import Table
from ..inference.train.loop import Trainer
from ..lvm import QEPLVMGuide, QEPLVMModel, inspect
from ..lvm.evaluation import rest_kernels
from . import options, posterior
from .fit import KEPT_CELLS, Course, Fit
from .options import Options
from .prepare import Prepared, prepare
from .schema import Schema
from .settings import Settings
from .training import fit_table

_AT_ONCE = 1e30  # a ``tol`` under which training ends as soon as the search has
_HELD_STEPS = 400
_NOT_IN_A_STEP = "covariates", "exposure", "censored"


@dataclass(frozen=True)
class Source:
    """What a started pair was made for."""

    schema: Schema
    settings: Settings
    digest: str


def _digest(table: Table) -> str:
    parts = np.nan_to_num(table.cells.astype(float), nan=np.inf), *table.side.values()
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()


def started(prepared: Prepared) -> tuple[QEPLVMGuide, Tensor]:
    """The pair, and its table with NaN in the gaps."""
    given = prepared.settings.given
    refused = [name for name in _NOT_IN_A_STEP if name in prepared.table.side]
    refused += ["dynamics='jumps'"] if given["dynamics"] != "smooth" else []
    if refused:
        raise ValueError(f"to_pyro cannot take {refused[0]}: use fit")
    brief = prepared.settings.changed(tol=_AT_ONCE, checkpoint=None)
    fit = fit_table(replace(prepared, settings=brief))
    if fit.course.interrupted:
        raise KeyboardInterrupt
    settings = replace(fit.settings, given=given)
    fit.model.source = Source(fit.schema, settings, _digest(prepared.table))
    rows = replace(prepared.table, scale=fit.schema.scale).rows(slice(None), fit.model.origin)
    return fit.guide, rows.values if rows.observed is None else rows.values / rows.observed


def adopted(
    model: QEPLVMModel,
    guide: QEPLVMGuide,
    X: TableLike,
    given: Options,
    model_class: type[QEPLVMModel],
    side: dict[str, object],
) -> Fit:
    if not isinstance(guide, QEPLVMGuide) or guide.model is not model:
        raise ValueError("from_pyro needs the QEPLVMGuide that was made for this model")
    if type(model) is not model_class:
        raise ValueError(
            f"the model is a {type(model).__name__}, and this estimator's model_class is "
            f"{model_class.__name__}"
        )
    describe = _of_your_own if model.source is None else _of_to_pyro
    prepared = describe(guide, X, given, side)
    table = replace(prepared.table, center=prepared.schema.center, scale=prepared.schema.scale)
    if (len(table), table.n_columns) != (model.n_rows, model.n_columns):
        raise ValueError(
            f"X must have the model's {model.n_rows} rows and {model.n_columns} columns"
        )
    own = _rebuilt(guide, prepared.schema, prepared.settings, table)
    fit = settled(own, prepared.schema, prepared.settings, table)
    return fit if fit.training is None else replace(fit, row_names=prepared.row_names)


def _of_to_pyro(guide: QEPLVMGuide, X: TableLike, _: Options, side: dict[str, object]) -> Prepared:
    source: Source = guide.model.source
    prepared = prepare(X, source.settings.given, source.settings.model_class, **side)
    if _digest(prepared.table) != source.digest:
        raise ValueError(
            "X and its side information must be those that to_pyro was given, in the same order, "
            "and not the standardised Y"
        )
    return replace(prepared, schema=source.schema, settings=source.settings)


def _of_your_own(
    guide: QEPLVMGuide, X: TableLike, given: Options, side: dict[str, object]
) -> Prepared:
    """Its table is taken as it is, with no centring or scaling."""
    model = guide.model
    if model.options is None or model.n_covariates or model.latents.side(slice(0)):
        raise ValueError(
            "from_pyro takes a pair that you built only with continuous columns, and no views, "
            "covariates, time or prior by row. Get the pair from to_pyro."
        )
    plain = {"likelihood": "continuous", "views": None, "standardize": "global"}
    given = given | model.options | plain | {"encoder": guide.encoder is not None}
    prepared = prepare(X, given, type(model), **side)
    ones = np.ones(prepared.table.n_columns)
    variance = float(np.square(prepared.spreads.spread).sum())
    schema = replace(
        prepared.schema, center=0 * ones, scale=ones, units=ones, total_variance=variance
    )
    return replace(
        prepared, schema=schema, settings=replace(prepared.settings, noise=given["noise"])
    )


def _rebuilt(guide: QEPLVMGuide, schema: Schema, settings: Settings, table: Table) -> QEPLVMGuide:
    """A copy that is made as ``load`` makes one, so that a saved fit is sure to be the same."""
    own = settings.pair(schema, table, guide.encoder is not None)
    few = table.rows(np.arange(13 if len(table) != 13 else 12) % len(table), own.model.origin)[:]
    inspect(own.model, few)
    pairs = [nn.ModuleDict({"model": part.model, "guide": part}) for part in (own, guide)]
    kinds = [{(name, type(part)) for name, part in pair.named_modules()} for pair in pairs]
    for name, _ in kinds[0] ^ kinds[1]:
        raise ValueError(
            f"the pair's {name} is not what its options make. Set parts in a model_class, and get "
            "a pair with latent sites of your own from to_pyro."
        )
    state = copy.deepcopy(pairs[1].state_dict())
    for name, free in pyro.get_param_store().named_parameters():  # Stock SVI trains them there.
        key = f"model.{own.model.key_of(name)}"
        if key in pairs[0].state_dict():
            state[key] = free.detach().clone()
    pairs[0].load_state_dict(state)
    for layer, other in zip(own.model.layers, guide.model.layers, strict=True):
        layer.mapping.jitter = other.mapping.jitter
    rest_kernels(own.model, few)
    return own


def on_rows(fit: Fit, table: Table) -> Fit:
    """The same model, with its kernel, noise and shapes held, as a fit of these rows alone."""
    table = fit.schema.tamed(table)
    mean, std = map(torch.from_numpy, fit.embedder().over(table))
    model = copy.deepcopy(fit.model).requires_grad_(False)
    model.latents.take(torch.zeros(len(table), dtype=torch.long))
    model.n_rows = len(table)
    for layer in model.layers:
        layer.mapping.inducing.requires_grad_()
        layer.likelihood.refits = False
    guide = QEPLVMGuide(model)
    guide.store.assign(table.rows(slice(None), model.origin), torch.cat([mean, std.log()], -1))
    settings = fit.settings.changed(encoder=False, batch_size=None, init="auto")
    return settled(guide, fit.schema, settings, table, _HELD_STEPS)


def settled(
    guide: QEPLVMGuide, schema: Schema, settings: Settings, table: Table, steps: int = 0
) -> Fit:
    """The fit of a trained pair, whose mapping is averaged over draws of X.

    :param steps: the most by which to train it further first.
    """
    taught = replace(table, side=table.side | {"index": np.arange(len(table))})
    trainer = Trainer(
        guide,
        taught,
        max_iter=max(steps, 1),
        tolerance=0,
        batch_size=options.batch_size_of(settings["batch_size"], settings["coupling"], len(table)),
        seed=0,
    )
    if steps:
        trainer.run()
        trainer.survey.average()
    else:
        trainer.settle()
    if trainer.interrupted:
        raise KeyboardInterrupt
    found = posterior.read(guide, taught, schema, settings)
    bounds, shapes = trainer.history.T.copy()
    small = len(table) * table.n_columns <= KEPT_CELLS
    kept = replace(table, source=table.cells.astype(float)) if small else None
    return Fit(schema, settings, guide, found, Course(bounds, shapes, {}, True), kept)
