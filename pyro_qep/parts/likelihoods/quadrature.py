"""Values of a normal f at which a likelihood's law is averaged."""

from functools import cache
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from ...data.rows import Rows
from ..draws import normal_points


class HasLaw(Protocol):
    n_nodes: int

    def law(self, f: Tensor, rows: Rows) -> Distribution: ...


def nodes(likelihood: HasLaw, mean: Tensor, variance: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
    """Values of f, [nodes, ..., n, D], and their weights."""
    size = mean.size(-1)
    law = likelihood.law(mean, rows)
    apart = not law.event_shape and law.batch_shape[-1:] == (size,)
    points, weights = _hermite(likelihood.n_nodes) if apart else _cloud(size)
    points = points.to(mean).view(len(points), *[1] * (mean.dim() - 1), -1)
    return mean + (variance + 1e-12).sqrt() * points, weights.to(mean)


@cache
def _hermite(count: int) -> tuple[Tensor, Tensor]:
    points, weights = np.polynomial.hermite_e.hermegauss(count)
    return torch.tensor(points), torch.tensor(weights / weights.sum())


@cache
def _cloud(size: int) -> tuple[Tensor, Tensor]:
    """Fixed points, for a law that ties several functions together: an approximation."""
    half = normal_points(16, size)
    half = half / half.square().mean(0).sqrt()
    return torch.cat([half, -half]), half.new_full((32,), 1 / 32)
