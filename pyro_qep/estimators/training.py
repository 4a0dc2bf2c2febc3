"""What ``QEPLVM.fit`` does: standardise, train the pair, and describe the result."""

import copy
import hashlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_array

from ..inference import gauge
from ..inference.checkpoint import Checkpoint
from ..inference.fitting import ANCHORS, Fitting, anchors_of
from ..inference.table import Table, blocks, column_moments, read
from ..inference.workers import Workers
from ..kernels import lengthscales
from ..lvm import QEPLVMGuide, QEPLVMModel
from ..lvm.model import refuse_if_joint
from . import advice, inputs, options

if TYPE_CHECKING:
    from .lvm import QEPLVM

#: An axis is active above this relevance: the rows then differ by more than they are uncertain.
ACTIVE_NATS = 0.35
KEPT_CELLS = 250_000


def fit(lvm: "QEPLVM", X: Any, covariates: Any, prior_mean: Any, prior_std: Any) -> None:
    options.check(lvm)
    options.check_count(lvm.checkpoint_every, "checkpoint_every")
    if len(getattr(X, "shape", ())) == 2:
        options.check_memory(lvm, *X.shape)
    source, gaps = inputs.check_table(lvm, X, reset=True)
    n_rows = source.shape[0]
    count, center, spread = column_moments(source)
    advice.check_columns(lvm, count, spread)
    lvm._covariates = inputs.Covariates.learn(covariates, n_rows)
    table = Table(
        source,
        center,
        scales(spread, count, lvm.standardize),
        lvm._covariates.encode(covariates, n_rows),
        inputs.check_prior(prior_mean, "prior_mean", n_rows, lvm.n_components),
        inputs.check_prior(prior_std, "prior_std", n_rows, lvm.n_components),
        gaps,
    )
    interrupted = train(lvm, table)
    if lvm._training is not None and isinstance(X, pd.DataFrame):
        lvm._row_names = inputs.plain_names(X.index)
    advice.review(lvm, interrupted)


def _root_mean_square(values: np.ndarray) -> float:
    return float(values.max() * np.sqrt(np.mean((values / values.max()) ** 2)))


def scales(
    spread: np.ndarray, count: np.ndarray, standardize: str, fallback: np.ndarray | None = None
) -> np.ndarray:
    """What to divide each column by. One with no spread of its own gets ``fallback``."""
    overall = _root_mean_square(spread[count > 0])
    if standardize == "global":
        return np.full(len(spread), overall)
    return np.where(spread > 0, spread, overall if fallback is None else fallback)


def build(lvm: "QEPLVM", table: Table, encoder: bool, n_inducing: int, floor: float) -> QEPLVMGuide:
    prior = [
        None if part is None else torch.tensor(part) for part in (table.prior_mean, table.prior_std)
    ]
    model = QEPLVMModel(
        len(table),
        table.n_columns,
        lvm.n_components,
        q=lvm.q,
        latent_q=lvm.latent_q,
        coupling=lvm.coupling,
        kernel=copy.deepcopy(lvm.kernel),
        n_inducing=n_inducing,
        n_covariates=lvm._covariates.size,
        prior_mean=prior[0],
        prior_std=prior[1],
        noise_floor=floor,
        dtype=options.dtype_of(lvm.dtype),
    )
    return QEPLVMGuide(model.to(options.device_of(lvm.device)), encoder=encoder)


def _fingerprint(lvm: "QEPLVM", table: Table) -> str:
    harmless = (
        "checkpoint",
        "checkpoint_every",
        "distributed",
        "verbose",
        "device",
        "init",
        "random_state",
    )
    settings = {name: value for name, value in lvm.get_params().items() if name not in harmless}
    seed = lvm.random_state if isinstance(lvm.random_state, int | np.integer) else None
    digest = hashlib.sha256(repr((settings, seed, table.source.shape)).encode())
    for part in blocks(*table.source.shape):
        digest.update(read(table.source, part).tobytes())
    for side in (table.covariates, table.prior_mean, table.prior_std, lvm.init):
        digest.update(b"" if side is None else np.asarray(inputs.to_numpy(side)).tobytes())
    return digest.hexdigest()


def train(
    lvm: "QEPLVM", table: Table, *, least_noise: float = 0.0, warm: QEPLVMGuide | None = None
) -> bool:
    """Train on a checked table, from the starts or from the pair ``warm``; set the attributes.

    Returns whether Ctrl-C ended the fit.
    """
    workers = Workers(lvm.distributed)
    if lvm.distributed:
        refuse_if_joint(lvm.coupling, "distributed=True")
    init = lvm.init
    if not isinstance(init, str):
        init = check_array(inputs.to_numpy(init), dtype=float, input_name="init")
        if len(init) != len(table) or init.shape[1] > lvm.n_components:
            raise ValueError(f"init must have {len(table)} rows and at most n_components columns")
    seed, checkpoint = workers.agree(options.seed_of(lvm.random_state)), None
    if lvm.checkpoint is not None:
        checkpoint = Checkpoint(
            lvm.checkpoint, lvm.checkpoint_every, _fingerprint(lvm, table), workers
        )
        seed = checkpoint.seed(seed)
    n_inducing = (
        min(lvm.n_inducing, len(table)) if warm is None else len(warm.model.decoder.inducing)
    )
    floor = max(least_noise, lvm.noise_floor)
    fitting = Fitting(
        build=lambda part, encoder: build(lvm, part, encoder, n_inducing, floor),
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
    trainer = fitting.run(table, warm)
    lvm.guide_, lvm.model_, lvm._fitted_with = trainer.guide, trainer.model, lvm.get_params(False)
    lvm.center_, lvm.scale_, lvm.start_bounds_ = table.center, table.scale, fitting.start_bounds
    lvm.elbo_history_, lvm.q_history_ = trainer.history.T.copy()
    lvm.converged_, lvm._row_names = trainer.schedule.converged and not trainer.interrupted, None
    small = len(table) * table.n_columns <= KEPT_CELLS
    lvm._training = (
        replace(table, source=np.array(read(table.source, slice(None)), float)) if small else None
    )
    _read_posterior(lvm, table)
    return trainer.interrupted


@torch.no_grad()
def _read_posterior(lvm: "QEPLVM", table: Table) -> None:
    guide, model = lvm.guide_, lvm.model_
    anchors = model.origin[None] if guide.encoder else anchors_of(guide.loc)
    lvm._anchors = anchors.double().cpu().numpy()
    if guide.encoder is None and len(table) > ANCHORS:
        mean, std = guide.loc.double().cpu().numpy(), guide.log_scale.double().exp().cpu().numpy()
        empty = table.empty_rows()
        mean[empty] = 0 if table.prior_mean is None else table.prior_mean[empty]
        std[empty] = 1 if table.prior_std is None else table.prior_std[empty]
    else:  # The last word is that of transform, so that the two agree.
        mean, std = lvm._for_rows(table, lambda _, __, found: (found.mean, found.std))
    if guide.encoder is None:
        guide.loc.copy_(torch.from_numpy(mean))
        guide.log_scale.copy_(torch.from_numpy(std).log())
    typical = std**2 * float(guide.typical_share())
    relevance = np.log1p(mean.var(0) / typical).mean(0) / 2
    order = np.argsort(-relevance, kind="stable")
    lvm.relevance_ = relevance[order]
    if gauge.is_free(guide):
        gauge.reorder(guide, torch.from_numpy(order))
        mean, std, lvm._anchors = mean[:, order], std[:, order], lvm._anchors[:, order]
        order = np.arange(len(order))
    lvm.latent_mean_, lvm.latent_std_, lvm.axis_order_ = mean, std, order
    derive(lvm)


def derive(lvm: "QEPLVM") -> None:
    """Set the attributes that follow from the others, and so are not saved."""
    model = lvm.model_.eval()
    lvm._lengthscale = lengthscales(model.decoder.kernel, model.n_components).numpy().copy()
    lvm.embedding_std_ = lvm._to_embedding(lvm.latent_std_)
    lvm.embedding_ = lvm._to_embedding(lvm.latent_mean_)
    lvm.n_active_dims_, lvm.n_iter_ = (
        int((lvm.relevance_ > ACTIVE_NATS).sum()),
        len(lvm.elbo_history_),
    )
    lvm.q_, lvm.latent_q_ = model.noise.q().item(), model.latent_q().item()
