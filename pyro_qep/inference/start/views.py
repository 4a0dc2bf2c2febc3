"""A start for several views: axes that are each shared or private, not a mix of the two.

Gradient steps are slow to find that rotation, as each view fits nearly as well without it.
"""

import torch
from torch import Tensor

from ...lvm import QEPLVMGuide
from ...parts import Rows


def _soft_projection(block: Tensor, points: Tensor) -> Tensor:
    """How well a view predicts the points' axes, [k, k], with its weak directions as noise."""
    left, sizes, _ = torch.linalg.svd(block, full_matrices=False)
    left, squares = left[:, : 2 * points.size(1)], sizes[: 2 * points.size(1)].square()
    shares = squares / (squares + 0.01 * squares[0] + 1e-30)
    return (points.T @ left * shares) @ (left.T @ points)


@torch.no_grad()
def start_views(guide: QEPLVMGuide, points: Tensor, rows: Rows, spread: float) -> None:
    """Turn the start so that each view predicts an axis well or not at all.

    Each view's lengthscales then follow how much of it each axis explains.
    """
    views, blocks = guide.model.views(), []
    for layers in views:
        parts = [x.likelihood.start(x.targets(points, rows)).values.double() for x in layers]
        blocks.append(torch.cat([part - part.mean(0) for part in parts], -1))
    basis, sizes, _ = torch.linalg.svd(points.double() - points.double().mean(0), False)
    basis, sizes = basis[:, sizes > 1e-5 * sizes[0]], sizes[sizes > 1e-5 * sizes[0]] / sizes[0]
    if not len(sizes):
        return guide.start_at(points, rows, spread)
    marks = (1 + torch.arange(len(views)) / len(views)).tolist()  # Each set has a sum of its own.
    mixed = sum(mark * _soft_projection(b, basis) for mark, b in zip(marks, blocks, strict=True))
    turn = torch.linalg.eigh(mixed + 0.3 * sizes.diag()).eigenvectors
    widths, order = (sizes.square() @ turn.square()).sqrt().sort(descending=True)
    basis = basis @ turn[:, order]
    guide.start_at((basis * widths).to(points), rows, spread)
    loc = guide.locals(rows).chunk(2, -1)[0]
    for layers, block in zip(views, blocks, strict=True):
        used = torch.linalg.vector_norm(basis.T @ block, dim=1)
        used = torch.nn.functional.pad(
            used / used.max().clamp(min=1e-30), (0, loc.size(1) - len(used))
        )
        layers[0].mapping.start_at(loc, 1 / used.clamp(min=1e-3).to(loc), rows)
