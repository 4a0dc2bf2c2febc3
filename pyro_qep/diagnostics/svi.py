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
    """Fitted values and replicates at draws of X, as one chain: [1, draws, ...]."""
    model, records = embedder.model, []
    for X, log_guide in latents:
        fitted, replicates = [], []
        marginals = embedder.run(X, rows).marginals
        for layer in model.outputs:
            f, targets = marginals[layer]
            values, likelihood = f.draw(generator), layer.likelihood
            fitted.append(likelihood.predictive().signal(values, targets))
            replicates.append(likelihood.sample(values, targets, generator))
        record = {"X": X, "fitted": model.join(fitted), "Y": model.join(replicates)}
        records.append(record | {"log_guide": log_guide})
    return {n: torch.stack([r[n] for r in records]).cpu().numpy()[None] for n in records[0]}
