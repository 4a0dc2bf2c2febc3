"""The start of a deep model, from a shallow fit with as many axes as its last hidden layer."""

import math
from typing import Any

import numpy as np
import torch

from ...data.table import Table
from ...parts.latents import standardised
from ..train.loop import Trainer
from . import layouts

_SPREAD, _LENGTHSCALE, _NOISE = 0.03, 0.25, 0.1
_MAP_AXES = 3
_HEADROOM = 1.25  # of the hidden noise over its start, so that an unused axis is not held


def _coordinates(reduced: np.ndarray, size: int, init: Any, seed: int) -> np.ndarray:
    """A map by t-SNE where there are few axes, and otherwise the principal components."""
    if not isinstance(init, str):
        return init
    if size > _MAP_AXES or size >= reduced.shape[1] or len(reduced) < 30:
        return reduced[:, :size]
    return layouts.neighbour_map(reduced, size, seed, long=True)


@torch.no_grad()
def deepen(shallow: Trainer, deep: Trainer, table: Table, init: Any) -> None:
    model, rows, seed = deep.model, table.rows(slice(None), deep.model.origin), deep.batches.seed
    for old, new in zip(shallow.model.layers, model.outputs, strict=True):
        new.load_state_dict(old.state_dict())
    parts = [shallow.guide.locals(rows).chunk(2, -1)]
    reduced = layouts.prepare(shallow.model.start(rows), model.n_components, False, seed)
    for layer in reversed(model.hidden):
        size, given = layer.mapping.n_inputs, init if layer is model.hidden[0] else "auto"
        points = torch.tensor(_coordinates(reduced, size, given, seed)).to(rows.values)
        loc, log_scale, lengthscale = standardised(points, size, _SPREAD)
        short = _LENGTHSCALE if size <= _MAP_AXES else math.sqrt(size)
        layer.mapping.start_at(loc, short * lengthscale)
        layer.likelihood.start(rows, _NOISE)
        parts.insert(0, (loc, log_scale))
    deep.guide.store.assign(rows, torch.cat([part[half] for half in (0, 1) for part in parts], -1))
    deep.survey.mend()
    for layer in model.hidden:
        noise = layer.likelihood
        noise.ceiling.copy_(_HEADROOM * noise.typical() * noise.frame.variances())
