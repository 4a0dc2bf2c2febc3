"""A move between NUTS steps that lets one row at a time jump across the latent space.

A row often fits in two distant places, and a trajectory rarely crosses from one to the other.
Here each row's place is resampled, by importance weights, among itself and fresh candidates.
That leaves the posterior invariant.
"""

import torch
from torch import Tensor

from ..distributions import radial
from ..kernels import evaluate
from ..lvm.dense import DensePosterior

_CANDIDATES = 128


@torch.no_grad()
def jump(target: DensePosterior, state: Tensor) -> Tensor:
    point, Y, X = target.point(state), target.Y, target.latents(state)
    (n_rows, n_columns), noise = Y.shape, point.noise.expand(len(Y))
    inverse = torch.linalg.inv(target.covariance(point))
    normal = torch.randn(n_rows, _CANDIDATES, X.size(1), dtype=X.dtype)
    places = normal if target.joint else target.push(normal)
    places[:, 0] = X
    gumbel = -torch.empty_like(normal[..., 0]).exponential_().log()
    for row, candidates in enumerate(places):
        own = inverse[row]
        others = torch.addr(inverse, own, own, alpha=-1 / float(own[row]))  # 0 in this row
        cross, prior = _covariances(target, point.logs, candidates, X)
        gain = cross @ others
        variance = prior + noise[row] - (gain * cross).sum(-1)
        r = (Y[row] - gain @ Y).square().sum(-1) / variance
        if target.joint:
            r = r + (others @ Y * Y).sum()
            squares = candidates.square().sum(-1)
            radius = squares + (X.square().sum() - squares[0]).clamp(min=0)
            weight = radial.log_density(r.log(), Y.numel(), target.q, target.stretch) + squares / 2
            weight += radial.log_density(
                radius.log(), X.numel(), target.latent_q, target.latent_stretch
            )
        else:
            weight = -r / 2
        weight = (weight - n_columns / 2 * variance.log()).nan_to_num(-torch.inf)
        best = int((weight + gumbel[row]).argmax())
        X[row], direction = candidates[best], gain[best]
        direction[row] = -1
        inverse = torch.addr(others, direction, direction, alpha=1 / float(variance[best]))
    return torch.cat([target.pull(X).flatten(), state[X.numel() :]])


def _covariances(
    target: DensePosterior, logs: Tensor, new: Tensor, X: Tensor
) -> tuple[Tensor, Tensor]:
    """k(new, X) and the diagonal of k(new, new)."""
    kernel = target.built_in
    if kernel is None:
        return evaluate(target.kernel, new, X), evaluate(target.kernel, new)
    shrink = (-logs[2:]).exp()
    new = new * shrink
    return kernel.of_scaled(new, X * shrink, logs[1]), kernel.diagonal_of_scaled(new, logs[1])
