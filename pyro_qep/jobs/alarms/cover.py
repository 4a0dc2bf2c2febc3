"""Where a model's patches lie: one on each group of a few like rows, so that none is a row."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ...data.rows import Rows
from ...fit import Fit
from ...lvm import QEPLVMModel
from .dealing import common

MOST_ROWS = 2000
NEIGHBOURS = 10
_GROUP = 3
_NOISE_SHARE = 0.5  # The neighbours' shifts bring about as much again, in local directions.


@dataclass(frozen=True)
class Cover:
    latents: np.ndarray  # [2, K, Q]: each group's mean latent, and its rows' doubt
    shifts: np.ndarray  # [K, D]: its mean row, less the mapping at that latent
    near: np.ndarray  # [K, n]: the nearest groups, with itself
    shares: np.ndarray  # [K + 1]: its weight. The last is the wide patch's.
    noise_share: float  # of the model's noise, that a patch has
    fewest: int  # rows in a group

    @classmethod
    @torch.no_grad()
    def of(cls, fit: Fit, rows: Rows, copies: np.ndarray) -> Self:
        """From the fit's first rows, each of which stands for so many ``copies``."""
        mean, std = torch.tensor(fit.posterior.moments[:, : len(rows)])
        cells, places = _decoded(fit.model, mean, rows)
        members = _grouped(places)
        fewest = int(members.sum(1).min())
        weights = members.numpy() @ np.where(common(copies), 1, copies)
        for row in np.flatnonzero(common(copies)):  # Its copies are a group of their own.
            members = torch.cat([members, torch.arange(len(copies)).eq(int(row))[None]])
            weights = np.append(weights, copies[row] - 1)
        means = members / members.sum(1, keepdim=True)
        latents = torch.stack([means @ mean, (means @ std.square()).sqrt()])
        shifts = means @ cells - _decoded(fit.model, latents[0], None)[0]
        shares = np.r_[weights, weights.mean()] / weights.sum()
        near = neighbours(means @ places)
        return cls(latents.numpy(), shifts.numpy(), near, shares, _NOISE_SHARE, fewest)

    def plain(self) -> Self:
        """With the model's own centres and noise, which predict a single cell better."""
        return replace(self, shifts=np.zeros_like(self.shifts), noise_share=1.0)


def neighbours(points: Tensor) -> np.ndarray:
    apart = torch.cdist(points, points)
    return apart.topk(min(NEIGHBOURS, len(points)), largest=False).indices.numpy()


def _decoded(model: QEPLVMModel, X: Tensor, rows: Rows | None) -> tuple[Tensor, Tensor]:
    """The continuous cells at X or, where ``rows`` have them, theirs less the covariates' effect.

    Then places by which to compare rows: those cells, and f for counts and levels.
    """
    cells = X.new_zeros(len(X), model.n_columns)
    blank = Rows.unknown(X, len(X), model.n_columns, {})
    others = []
    for layer in model.layers:
        f = layer.mapping(X).mean
        if layer.likelihood.kind is None:
            others.append(f)
            continue
        at = slice(None) if layer.columns is None else layer.columns
        predictor = layer.likelihood.predictive()
        cells[:, at] = predictor.signal(f, blank)
        if rows is not None:
            errors = rows.values[:, at] - predictor.signal(f + layer.mapping.offset(rows), blank)
            cells[:, at] += errors if rows.observed is None else errors * rows.observed[:, at]
    return cells, torch.cat([cells, *others], 1)


def _grouped(points: Tensor) -> Tensor:
    """Ones at each group's members, [K, n]. From the densest on, a row takes its nearest two."""
    apart = torch.cdist(points, points).numpy()
    size = min(_GROUP, len(points))
    group = np.full(len(points), -1)
    count = 0
    for row in np.partition(apart, size - 1, 1)[:, size - 1].argsort():
        (free,) = (group < 0).nonzero()
        if group[row] < 0 and len(free) >= size:
            group[free[apart[row, free].argsort()[:size]]] = count
            count += 1
    left = group < 0
    group[left] = group[~left][apart[left][:, ~left].argmin(1)]
    return torch.from_numpy(group == np.arange(count)[:, None]).double()
