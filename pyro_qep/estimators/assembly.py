"""From an estimator's options to a fresh pair."""

import copy
from typing import Any

import torch

from ..inference.table import Table
from ..lvm import QEPLVMGuide, QEPLVMModel
from . import options

#: Side information that the latents keep of the training rows.
KEPT_SIDE = ("prior_mean", "prior_std", "time", "sequence")


def build(
    lvm: Any, table: Table, encoder: bool, n_inducing: int, floor: float, shallow: bool = False
) -> QEPLVMGuide:
    """With ``shallow``, the pair that a deep one starts from: its last hidden layer is X."""
    side: dict[str, Any] = {
        name: torch.tensor(table.side[name]) for name in KEPT_SIDE if name in table.side
    }
    kinds = lvm._kinds
    model = (QEPLVMModel if shallow else lvm.model_class)(
        len(table),
        table.n_columns,
        lvm.hidden[-1] if shallow else lvm.n_components,
        hidden=() if shallow else lvm.hidden,
        q=lvm.q,
        latent_q=lvm.latent_q,
        coupling=lvm.coupling,
        noise=lvm._noise,
        likelihood=kinds.likelihood() or copy.deepcopy(lvm.likelihood),
        views=list(kinds.views.values()) if kinds.views else None,
        covariate_effect=lvm.covariate_effect,
        kernel=copy.deepcopy(lvm.kernel),
        n_inducing=n_inducing,
        n_covariates=lvm._side.covariates.size,
        noise_floor=floor,
        dtype=options.dtype_of(lvm.dtype),
        **({} if shallow else side),
    )
    if not model.latents.independent and (encoder or lvm.distributed):
        raise ValueError("time and sequence cannot go with encoder or distributed")
    if lvm.latent_prior == "mixture" and not model.latents.alike:
        raise ValueError(
            "latent_prior='mixture' cannot go with prior_mean, prior_std, time or coupling='joint'"
        )
    return QEPLVMGuide(model.to(options.device_of(lvm.device)), encoder=encoder)
