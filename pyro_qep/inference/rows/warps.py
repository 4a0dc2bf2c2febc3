"""Smooth motions of all rows together, which the guide leaves out.

The guide takes the mapping as independent of X, so each row is pinned by it. In truth the rows can
drift together while the mapping follows them. This is a linear response: with the mapping
integrated out, Gauss-Newton curvature is taken along a basis of smooth displacements.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from ...data.rows import Rows
from ...lvm import QEPLVMModel
from ...parts import Layer
from ...parts.sites import RowSites
from .embed import Embedder

MOST_ROWS, MOST_AXES = 500, 12
_BENDS, _MOST_COLUMNS = 12, 32
_STRETCH_PRECISION = 1.0  # of a log lengthscale, where the data say nothing of it


@dataclass(frozen=True)
class Warp:
    """On the ``axes``, a row moves by features(x) ``basis`` ``root`` z, for one normal z.

    The basis begins with the axes themselves. The rest are bends, orthogonal to those.
    """

    axes: Tensor  # [A]
    basis: Tensor  # [1 + Q + M, R]
    root: Tensor  # [R, A, R A]

    def _at(self, model: QEPLVMModel, X: Tensor) -> Tensor:
        return _features(model, X) @ self.basis.to(X)

    def _held(self, std: Tensor) -> Tensor:
        """How far a row follows the mapping, and not the prior."""
        return (1 - std[:, self.axes].square()).clamp(min=0)

    @torch.no_grad()
    def widened(self, model: QEPLVMModel, X: Tensor, std: Tensor) -> Tensor:
        """Rows' deviations with the bends. A linear map of the whole space is left out."""
        bends, root = self._at(model, X)[:, len(self.axes) :], self.root[len(self.axes) :].to(X)
        covariance = torch.einsum("rap,sap->ars", root, root)
        variance = (bends @ covariance * bends).sum(-1).T * self._held(std).square()
        return std.square().index_add(1, self.axes.to(X.device), variance).sqrt()

    @torch.no_grad()
    def moves(self, model: QEPLVMModel, X: Tensor, std: Tensor, normal: Tensor) -> Tensor:
        """Joint draws [K, n, Q], from standard normal ones [K, R A]."""
        found = self._at(model, X) @ (self.root.to(X) @ normal.T).movedim(-1, 0) * self._held(std)
        return X.new_zeros(len(normal), *X.shape).index_copy(2, self.axes.to(X.device), found)


def _features(model: QEPLVMModel, X: Tensor) -> Tensor:
    return torch.cat([X[:, :1] ** 0, X, model.decoder.cross(X)], -1)


def _basis(model: QEPLVMModel, X: Tensor, axes: Tensor) -> Tensor:
    """Functions that are centred, of unit size over the rows, and the bends orthogonal."""
    features, size = _features(model, X), 1 + X.size(1)
    eye, plain = torch.eye(features.size(1)).to(X), torch.cat([axes[:1] * 0, axes + 1])
    linear = eye[:, axes + 1] - eye[:, :1] * X[:, axes].mean(0)
    bends = (
        eye[:, size:] - eye[:, plain] @ torch.linalg.pinv(features[:, plain]) @ features[:, size:]
    )
    _, sizes, turn = torch.linalg.svd(features @ bends / len(X) ** 0.5, full_matrices=False)
    count = min(_BENDS, len(X) // 4, int((sizes > 1e-6 * features[:, size:].abs().max()).sum()))
    return torch.cat([linear, bends @ turn[:count].T / sizes[:count]], 1)


def _curvatures(
    embedder: Embedder, layer: Layer, X: Tensor, rows: Rows, basis: Tensor, axes: Tensor
) -> Tensor:
    """[2, R A, R A]: the layer's curvature with its mapping held, and with it free to follow."""
    (f, targets), held = embedder.run(X, rows).marginals[layer], embedder.held[layer]
    sites, slopes = layer.likelihood.sites(f, targets), layer.tangent(X, rows, held).full[:, axes]
    gain = slopes.new_ones(slopes.size(-1)) if sites.gain is None else sites.gain
    weights = sites.weights if isinstance(sites, RowSites) else (sites.weights / gain).mean(-1)
    slopes = slopes * (weights[:, None, None] * gain).sqrt()
    if (size := len(gain)) > _MOST_COLUMNS:  # Columns are drawn by their part in the curvature.
        shares = (share := slopes.square().sum((0, 1)) + 1e-300) / share.sum()
        marks = (torch.arange(_MOST_COLUMNS).to(X) + 0.5) / _MOST_COLUMNS
        some = torch.searchsorted(shares.cumsum(0), marks).clamp(max=size - 1)
        slopes, gain = slopes[..., some] / (_MOST_COLUMNS * shares[some]).sqrt(), gain[some]
    left, sizes, _ = torch.linalg.svd(f.a * weights.sqrt()[:, None], full_matrices=False)
    followed = (1 - 1 / (1 + sizes.square()[:, None] * gain)).sqrt()
    moves = (basis[:, :, None, None] * slopes[:, None]).flatten(1, 2).transpose(0, 1)
    whole, taken = moves.flatten(1), (left.T @ moves * followed).flatten(1)
    return torch.stack([fixed := whole @ whole.T, fixed - taken @ taken.T])


@torch.no_grad()
def respond(embedder: Embedder, X: Tensor, rows: Rows, axes: Tensor) -> Warp:
    """From training rows and their means. Shifts and turns change no distance, and are left out."""
    model, count, axes = embedder.model, len(axes), axes.to(X.device)
    values = _features(model, X) @ (basis := _basis(model, X, axes))
    parts = [_curvatures(embedder, layer, X, rows, values, axes) for layer in model.layers]
    prior = X.new_full((basis.size(1), count), len(X))
    prior[:count] = (
        _STRETCH_PRECISION  # The lengthscales are free, so the prior of X does not hold.
    )
    fixed, free = torch.stack(parts).sum(0) + prior.flatten().diag()
    kept = _without_turns(model.lengthscale.to(X)[axes], len(free))
    tril = torch.linalg.cholesky(kept.T @ fixed @ kept)
    white = solve_triangular(tril, kept.T, upper=False)
    shares, turn = torch.linalg.eigh(white @ free @ white.T)
    root = white.T @ turn * (1 / shares.clamp(1e-8, 1) - 1).sqrt()
    return Warp(axes.cpu(), basis.cpu(), root.view(-1, count, root.size(1)).float().cpu())


def _without_turns(lengthscale: Tensor, size: int) -> Tensor:
    """A basis of the coefficients in which the linear part is symmetric in the kernel's metric."""
    count, eye = len(lengthscale), torch.eye(size).to(lengthscale)
    first, second = torch.triu_indices(count, count, device=eye.device)
    ratio = lengthscale[second] / lengthscale[first]
    linear = eye[:, first * count + second] * ratio + eye[:, second * count + first] / ratio
    return torch.cat([linear, eye[:, count * count :]], 1)
