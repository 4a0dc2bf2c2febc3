"""Moves of the whole latent space that leave the likelihood unchanged.

An isotropic kernel sees only distances over lengthscales. So X and Z can be shifted, turned in
the kernel's metric, or stretched with the lengthscales, and only the prior notices. Gradient
steps crawl along these directions; here the prior's optimum is jumped to.
"""

import torch
from torch import Tensor

from ...lvm import QEPLVMGuide
from ...parts import Rows
from .workers import Workers

_DAMPING, _BLOCK = 0.3, 2**16
_LARGEST_TURN = 0.3  # radians


@torch.no_grad()
def recentre(guide: QEPLVMGuide, workers: Workers) -> None:
    model = guide.model
    mappings = list({id(layer.mapping.inducing): layer.mapping for layer in model.layers}.values())
    if not (guide.store.by_row() and model.permutable and all(m.movable for m in mappings)):
        return
    own, (means, log_scales) = workers.shard(model.n_rows), guide.store.by_axis()
    share, parts = guide.typical_share(), []
    for some, logs in zip(means[own].split(_BLOCK), log_scales[own].split(_BLOCK), strict=True):
        loc, variance = some.double(), (2 * logs.double()).exp() * share
        weights = model.latents.row_prior(Rows(loc)).precision(loc, variance)[:, 0]
        parts.append((weights.sum(), weights @ loc, loc.T * weights @ loc, weights @ variance))
    total, first, second, spread = workers.reduce([sum(part) for part in zip(*parts, strict=True)])  # type: ignore[misc]
    centre, lengthscale = first / total, mappings[0].by_axis()[1].exp()
    second = second - total * centre.outer(centre)
    scatter = (second + spread.diag()) / lengthscale.outer(lengthscale)
    if len(mappings) > 1:  # No turn suits several metrics.
        scatter = scatter.diagonal().diag()
    turn = _towards_principal_axes(scatter) * lengthscale / lengthscale[:, None]
    stretch = ((((second @ turn) * turn).sum(0) + spread) / model.n_rows).sqrt()
    for points, logs in [(means, log_scales), *(mapping.by_axis() for mapping in mappings)]:
        for some in points.split(_BLOCK):
            some.copy_((some - centre) @ (turn / stretch))
        logs.sub_(stretch.log())


@torch.no_grad()
def rescale_hidden(guide: QEPLVMGuide, workers: Workers) -> None:
    """Keep hidden axes at unit variance. The steps' own noise would inflate them without end."""
    model, (means, log_scales) = guide.model, guide.store.by_axis()
    own = workers.shard(model.n_rows)
    if not model.hidden:
        return
    (squares,) = workers.reduce([(means[own].square() + (2 * log_scales[own]).exp()).sum(0)])
    stretch = (squares / model.n_rows).sqrt()
    stretch[: model.n_components] = 1
    means.div_(stretch), log_scales.sub_(stretch.log())
    for layer in {id(layer.mapping.inducing): layer for layer in model.layers[1:]}.values():
        points, logs = layer.mapping.by_axis()
        points.div_(stretch[layer.reads]), logs.sub_(stretch[layer.reads].log())


def _towards_principal_axes(scatter: Tensor) -> Tensor:
    """A small rotation towards a diagonal ``scatter``, as a diagonal prior prefers.

    It is damped between axes of similar spread, whose principal directions mean little.
    """
    sizes = scatter.diagonal()
    gap, total = sizes - sizes[:, None], sizes + sizes[:, None]
    angles = scatter * gap / (gap.square() + (_DAMPING * total).square())
    return torch.linalg.matrix_exp(angles.clamp(-_LARGEST_TURN, _LARGEST_TURN))


@torch.no_grad()
def reorder(guide: QEPLVMGuide, order: Tensor) -> None:
    """Permute the axes of a pair whose model is ``permutable``."""
    mappings = {id(layer.mapping.inducing): layer.mapping for layer in guide.model.layers}
    for owner in (guide.store, *mappings.values()):
        for part in owner.by_axis():
            part.copy_(part[..., order.to(part.device)])
