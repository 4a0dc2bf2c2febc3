"""From an estimator's options to a fresh pair."""

import copy
from typing import Any

import torch

from ..inference.table import Table
from ..lvm import QEPLVMGuide
from . import options

#: Side information that the latents keep of the training rows.
KEPT_SIDE = ("prior_mean", "prior_std")


def build(lvm: Any, table: Table, encoder: bool, n_inducing: int, floor: float) -> QEPLVMGuide:
    model = lvm.model_class(
        len(table),
        table.n_columns,
        lvm.n_components,
        q=lvm.q,
        latent_q=lvm.latent_q,
        coupling=lvm.coupling,
        noise=lvm.noise,
        likelihood=copy.deepcopy(lvm.likelihood),
        kernel=copy.deepcopy(lvm.kernel),
        n_inducing=n_inducing,
        n_covariates=lvm._side.covariates.size,
        noise_floor=floor,
        dtype=options.dtype_of(lvm.dtype),
        **{name: torch.tensor(table.side[name]) for name in KEPT_SIDE if name in table.side},
    )
    return QEPLVMGuide(model.to(options.device_of(lvm.device)), encoder=encoder)
