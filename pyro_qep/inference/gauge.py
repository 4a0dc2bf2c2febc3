"""Moves of the whole latent space that leave the likelihood unchanged.

A stationary kernel sees only differences over lengthscales. So X and Z can be shifted, turned in
the kernel's metric, or stretched with the lengthscales, and only the prior notices. Gradient
steps crawl along these directions; here the prior's optimum is jumped to.
"""

import torch
from torch import Tensor

from ..distributions import radial
from ..kernels import ARDKernel, Linear
from ..lvm import QEPLVMGuide
from .workers import Workers

_DAMPING = 0.3
_LARGEST_TURN = 0.3  # radians


def is_free(guide: QEPLVMGuide) -> bool:
    """Whether axes can be exchanged: nothing but the built-in parameters tells them apart."""
    model = guide.model
    standard_prior = model.prior_mean is None and model.prior_std is None
    return standard_prior and isinstance(model.decoder.kernel, ARDKernel)


@torch.no_grad()
def recentre(guide: QEPLVMGuide, workers: Workers) -> None:
    model, kernel = guide.model, guide.model.decoder.kernel
    if guide.encoder is not None or not is_free(guide) or isinstance(kernel, Linear):
        return
    assert isinstance(kernel, ARDKernel)
    own, n_axes = workers.shard(model.n_rows), model.n_components
    loc, variance = guide.loc[own].double(), (2 * guide.log_scale[own].double()).exp()
    weights = torch.ones_like(loc[:, 0])
    if model.coupling != "joint":
        q, variance = model.latent_q(), variance * guide.typical_share()
        log_r = (loc.square() + variance).sum(-1).log()
        weights = radial.weight(log_r, n_axes, q, radial.log_variance(n_axes, q))
    total, first, second, spread = workers.reduce(
        [weights.sum(), weights @ loc, loc.T @ (weights[:, None] * loc), weights @ variance]
    )
    centre, lengthscale = first / total, kernel.lengthscale
    second = second - total * centre.outer(centre)
    scatter = (second + spread.diag()) / lengthscale.outer(lengthscale)
    turn = _towards_principal_axes(scatter) * lengthscale / lengthscale[:, None]
    stretch = ((((second @ turn) * turn).sum(0) + spread) / model.n_rows).sqrt()
    for points in (guide.loc, model.decoder.inducing):
        points.copy_((points - centre) @ (turn / stretch))
    guide.log_scale.sub_(stretch.log())
    kernel.log_lengthscale.sub_(stretch.log())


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
    """Permute the axes of a pair for which ``is_free`` holds."""
    decoder, n_axes = guide.model.decoder, len(order)
    assert isinstance(decoder.kernel, ARDKernel)
    parts: list[Tensor] = [decoder.inducing, decoder.kernel.log_lengthscale]
    if guide.encoder is None:
        parts += [guide.loc, guide.log_scale]
    else:
        for output in (guide.encoder.last, guide.encoder.direct, guide.encoder.bias):
            parts += [output[..., :n_axes], output[..., n_axes:]]
    for part in parts:
        part.copy_(part[..., order.to(part.device)])
