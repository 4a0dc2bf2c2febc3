"""Draws from a fitted guide."""

import numpy as np
import torch
from torch import Tensor

from ..lvm import QEPLVMGuide
from ..parts import Rows
from ..parts.draws import normal_like


@torch.no_grad()
def guide_draws(
    guide: QEPLVMGuide, local: Tensor, rows: Rows, count: int, generator: torch.Generator
) -> dict[str, np.ndarray]:
    """Latents, fitted values, replicates and log densities, as one chain: [1, count, ...] each."""
    model, records = guide.model, []
    held = [layer.hold() for layer in model.layers]
    for _ in range(count):
        normal = normal_like(local, local.chunk(2, -1)[0].shape, generator)
        (X, log_guide), fitted, replicates, logs = guide.draw(local, normal, rows), [], [], []
        for layer, fixed in zip(model.layers, held, strict=True):
            f, targets = layer.at(X, rows, fixed)
            values, likelihood = f.draw(generator), layer.likelihood
            fitted.append(likelihood.signal(values, targets))
            replicates.append(likelihood.sample(values, targets, generator))
            logs.append(likelihood.log_density(values, targets))
        record = {"X": X, "fitted": model.join(fitted), "Y": model.join(replicates)}
        if all(layer.likelihood.factorises for layer in model.layers):
            record["log_likelihood"] = torch.stack([part.double() for part in logs]).sum(0)
        records.append(record | {"log_guide": log_guide})
    return {n: torch.stack([r[n] for r in records]).cpu().numpy()[None] for n in records[0]}
