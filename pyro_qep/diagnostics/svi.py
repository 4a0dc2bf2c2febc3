"""Draws from a fitted model."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from ..inference.rows.embed import Embedder
from ..parts import Rows


@torch.no_grad()
def guide_draws(
    embedder: Embedder,
    latents: Iterable[tuple[Tensor, Tensor]],
    rows: Rows,
    generator: torch.Generator,
) -> dict[str, np.ndarray]:
    """Fitted values, replicates and log densities at draws of X, as one chain: [1, draws, ...]."""
    model, records = embedder.model, []
    for X, log_guide in latents:
        fitted, replicates, logs = [], [], []
        marginals = embedder.run(X, rows).marginals
        for layer in model.outputs:
            f, targets = marginals[layer]
            values, likelihood = f.draw(generator), layer.likelihood
            fitted.append(likelihood.predictive().signal(values, targets))
            replicates.append(likelihood.sample(values, targets, generator))
            logs.append(likelihood.log_density(values, targets))
        record = {"X": X, "fitted": model.join(fitted), "Y": model.join(replicates)}
        if all(layer.factorises for layer in model.outputs):
            record["log_likelihood"] = torch.stack([part.double() for part in logs]).sum(0)
        records.append(record | {"log_guide": log_guide})
    return {n: torch.stack([r[n] for r in records]).cpu().numpy()[None] for n in records[0]}
