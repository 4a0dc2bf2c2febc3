"""What ``QEPLVM.fit`` does: standardise, train the pair, and describe the result."""

import hashlib
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

from ..inference.checkpoint import Checkpoint
from ..inference.fitting import Fitting
from ..inference.svi import Trainer
from ..inference.table import Table, blocks, read
from ..inference.workers import Workers
from ..lvm import QEPLVMGuide
from . import advice, assembly, inputs, options, posterior
from .fitted import Fitted
from .kinds import Kinds
from .scaling import Columns
from .side import Side

KEPT_CELLS = 250_000
_HARMLESS = "checkpoint checkpoint_every distributed verbose device init random_state"


def fit(lvm: Fitted, X: Any, side: dict[str, Any]) -> None:
    options.check(lvm)
    options.check_count(lvm.checkpoint_every, "checkpoint_every")
    if len(getattr(X, "shape", ())) == 2:
        options.check_memory(lvm, *X.shape)
    X = inputs.to_table(X)
    lvm._kinds = Kinds.learn(X, lvm.likelihood, lvm.views)
    source, gaps = inputs.check_table(lvm, X, reset=True, kinds=lvm._kinds)
    n_rows, columns = source.shape[0], Columns.of(source, lvm.standardize, lvm._kinds)
    lvm._side, lvm._noise = Side.learn(n_rows, lvm.n_components, **side), columns.noise(lvm.noise)
    advice.check_columns(lvm, columns)
    advice.check_kinds(lvm, source)
    units = columns.scales()
    center, scale = columns.center.copy(), units.copy()
    center[lvm._kinds.discrete], scale[lvm._kinds.discrete] = 0, 1
    train(lvm, Table(source, center, scale, lvm._side.encode(n_rows, **side), gaps))
    lvm._units, lvm._total_variance = units, float(((columns.spread / units) ** 2).sum())
    if lvm._training is not None and isinstance(X, pd.DataFrame):
        lvm._row_names = inputs.plain_names(X.index)
    advice.review(lvm)


def _fingerprint(lvm: Fitted, table: Table) -> str:
    """Options that are as in format version 1 are left out, so that its checkpoints resume."""
    settings = {
        name: value
        for name, value in lvm.get_params().items()
        if name not in [*_HARMLESS.split(), "scoring", "latent_prior"]
        and (name, value) not in options.AS_IN_VERSION_1.items()
    }
    seed = lvm.random_state if isinstance(lvm.random_state, int | np.integer) else None
    digest = hashlib.sha256(repr((settings, seed, table.source.shape)).encode())
    for part in blocks(*table.source.shape):
        digest.update(read(table.source, part).tobytes())
    for side in (*table.side.values(), lvm.init):
        digest.update(np.asarray(inputs.to_numpy(side)).tobytes())
    return digest.hexdigest()


def train(
    lvm: Fitted, table: Table, *, least_noise: float = 0.0, warm: QEPLVMGuide | None = None
) -> None:
    """Train on a checked table, from the starts or from the pair ``warm``; set the attributes."""
    workers, init = Workers(lvm.distributed), lvm.init
    if lvm.distributed:
        options.likelihood_class(lvm).refuse("distributed=True")
    if not isinstance(init, str):
        init = check_array(inputs.to_numpy(init), dtype=float, input_name="init")
        if len(init) != len(table) or init.shape[1] > lvm.n_components:
            raise ValueError(f"init must have {len(table)} rows and at most n_components columns")
    seed, checkpoint = workers.agree(options.seed_of(lvm.random_state)), None
    if lvm.checkpoint is not None:
        fingerprint = _fingerprint(lvm, table)
        checkpoint = Checkpoint(lvm.checkpoint, lvm.checkpoint_every, fingerprint, workers)
        seed = checkpoint.seed(seed)
    n_inducing = len(warm.model.decoder.inducing) if warm else min(lvm.n_inducing, len(table))
    floor = max(least_noise, lvm.noise_floor)
    fitting = Fitting(
        build=lambda part, encoder: assembly.build(lvm, part, encoder, n_inducing, floor),
        shallow=partial(
            assembly.build, lvm, encoder=False, n_inducing=n_inducing, floor=floor, shallow=True
        )
        if lvm.hidden
        else None,
        init=init,
        encoder=lvm.encoder,
        max_iter=lvm.max_iter,
        tolerance=lvm.tol * max(table.n_columns + 10, 100),
        batch_size=options.batch_size_of(lvm, len(table)),
        seed=seed,
        verbose=lvm.verbose,
        workers=workers,
        checkpoint=checkpoint,
    )
    with fitting.run(table, warm) as trainer:
        lvm.start_bounds_, lvm._least_noise = fitting.start_bounds, floor
        _read_trainer(lvm, trainer, table)
        posterior.read(lvm, table)


def _read_trainer(lvm: Fitted, trainer: Trainer, table: Table) -> None:
    lvm.guide_, lvm.model_, lvm._fitted_with = trainer.guide, trainer.model, lvm.get_params(False)
    lvm.center_, lvm.scale_ = table.center, table.scale
    lvm._units, lvm._total_variance = table.scale, table.n_columns
    lvm.elbo_history_, lvm.q_history_ = trainer.history.T.copy()
    lvm.interrupted_, lvm._row_names, lvm._training = trainer.interrupted, None, None
    lvm.converged_ = trainer.schedule.converged and not trainer.interrupted
    if len(table) * table.n_columns <= KEPT_CELLS:
        lvm._training = replace(table, source=np.array(read(table.source, slice(None)), float))
