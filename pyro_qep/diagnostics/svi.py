"""Draws from a fitted model."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from ..lvm import QEPLVMModel
from ..parts import Rows


@torch.no_grad()
def guide_draws(
    model: QEPLVMModel,
    latents: Iterable[tuple[Tensor, Tensor]],
    rows: Rows,
    generator: torch.Generator,
) -> dict[str, np.ndarray]:
    """Fitted values, replicates and log densities at draws of X, as one chain: [1, draws, ...]."""
    held, records = [layer.hold() for layer in model.outputs], []
    for X, log_guide in latents:
        fitted, replicates, logs = [], [], []
        for layer, fixed in zip(model.outputs, held, strict=True):
            f, targets = layer.at(X, rows, fixed)
            values, likelihood = f.draw(generator), layer.likelihood
            fitted.append(likelihood.signal(values, targets))
            replicates.append(likelihood.sample(values, targets, generator))
            logs.append(likelihood.log_density(values, targets))
        record = {"X": X, "fitted": model.join(fitted), "Y": model.join(replicates)}
        if all(layer.likelihood.factorises for layer in model.outputs):
            record["log_likelihood"] = torch.stack([part.double() for part in logs]).sum(0)
        records.append(record | {"log_guide": log_guide})
    return {n: torch.stack([r[n] for r in records]).cpu().numpy()[None] for n in records[0]}
