"""The correlated part of the noise, as further axes of the embedding.

Full noise and a linear axis explain the same variance, so the bound lets the noise take such axes
from the latent space. They are structure all the same, and are given back here.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...data.rows import Rows
from .embed import Embedder

_STEP = 1e-3


@dataclass(frozen=True)
class NoiseFactors:
    """Probabilistic PCA of the residuals, in units that match those of the latent axes."""

    loadings: Tensor  # [m, D]: what one unit of each adds to a standardised row
    weights: Tensor  # [m, D]: give the posterior means from a residual
    variances: Tensor  # [m], of a complete row

    @torch.no_grad()
    def at(self, embedder: Embedder, X: Tensor, rows: Rows) -> Tensor:
        """Means and deviations, [2, n, m]. The doubts of a row's gaps are taken as independent."""
        (_, errors, unseen), weights = _residuals(embedder, X, rows), self.weights.to(X)
        variance = self.variances.to(X) + unseen @ weights.square().T
        return torch.stack([errors @ weights.T, variance.sqrt()])


def _residuals(embedder: Embedder, X: Tensor, rows: Rows) -> list[Tensor]:
    """The signal; the noise, with its conditional means in the gaps; and their variances."""
    marginals = embedder.run(X, rows).marginals
    found = [x.likelihood.predictive().residuals(*marginals[x]) for x in embedder.model.outputs]
    return [embedder.model.join(list(parts)) for parts in zip(*found, strict=True)]


def _slope(embedder: Embedder, X: Tensor, rows: Rows, signal: Tensor) -> Tensor:
    """Of the signal in the kernel's metric, over short steps towards other rows."""
    step = _STEP * (X.flip(0) - X)
    change = _residuals(embedder, X + step, rows)[0] - signal
    return change.norm() / (step / embedder.model.lengthscale.to(X)).norm()


@torch.no_grad()
def learn(embedder: Embedder, X: Tensor, rows: Rows, active: int) -> NoiseFactors | None:
    """For as many of the spare axes as there are factors. The first ``active`` of X are in use.

    A unit of a factor moves a row as fast as the active axes do, on average.
    """
    if embedder.model.noise_kind() != "full":
        return None
    signal, errors, _ = _residuals(embedder, X, rows)
    _, sizes, directions = torch.linalg.svd(errors / len(rows) ** 0.5, full_matrices=False)
    variances = sizes[sizes > 1e-6 * sizes[0]].square()
    if (count := min(X.size(1) - active, len(variances) - 1)) < 1:
        return None
    unit = _slope(embedder, X, rows, signal) if active else sizes[0]
    rest = variances[count:].mean()
    shares, directions = 1 - rest / variances[:count], directions[:count]
    parts = directions * unit, directions * shares[:, None] / unit, shares * rest / unit**2
    return NoiseFactors(*(part.cpu() for part in parts))
