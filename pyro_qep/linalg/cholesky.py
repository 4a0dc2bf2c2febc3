"""A Cholesky factorisation that adds as little jitter as it must, and its inverse."""

from typing import Any

import torch
from torch import Tensor

_GROWTH = (1.0, 1e1, 1e2, 1e3, 1e4)


def cholesky(matrix: Tensor, jitter: float) -> Tensor:
    """Factor ``matrix + jitter * mean(diagonal) * I``, trying up to 10,000 times more jitter.

    On the CPU a final failure raises torch's own error, which NUTS treats as a rejection. On an
    accelerator, reading the outcome would stall the step: all levels are tried at once, the
    choice is made on the device, and a final failure gives NaN for the caller's next check.
    """
    eye = torch.eye(matrix.size(-1), dtype=matrix.dtype, device=matrix.device)
    ridge = matrix.diagonal(dim1=-2, dim2=-1).mean(-1)[..., None, None] * (eye * jitter)
    if matrix.device.type != "cpu":
        return cholesky_without_sync(matrix, ridge)
    for growth in _GROWTH:
        tril, info = torch.linalg.cholesky_ex(torch.add(matrix, ridge, alpha=growth))
        if not info.any():
            return tril
    raise torch.linalg.LinAlgError(
        f"the kernel matrix is not positive-definite, even with jitter {jitter * _GROWTH[-1]:g}"
    )


def cholesky_without_sync(matrix: Tensor, ridge: Tensor) -> Tensor:
    with torch.no_grad():
        trials = torch.stack([matrix + growth * ridge for growth in _GROWTH])
        failed = torch.linalg.cholesky_ex(trials).info != 0
        growth = 10.0 ** failed.cumprod(0).sum(0).to(matrix.dtype)
        growth = growth.masked_fill(failed.all(0), torch.nan)
    return torch.linalg.cholesky_ex(matrix + growth[..., None, None] * ridge).L


class _InverseFactor(torch.autograd.Function):
    """Its gradient takes three products, where autograd's takes three triangular solves as well."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, jitter: float) -> Tensor:
        tril = cholesky(matrix, jitter)
        eye = torch.eye(len(tril), dtype=tril.dtype, device=tril.device)
        ctx.save_for_backward(root := torch.linalg.solve_triangular(tril, eye, upper=False))
        ctx.share = (tril[0, 0].square() - matrix[0, 0]) / matrix.trace()  # the ridge, of the trace
        return root

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (root,) = ctx.saved_tensors
        half = (gradient @ root.T).tril()
        found = root.T @ (half + half.tril(-1).T) @ root * -0.5
        found.diagonal().add_(found.trace() * ctx.share)
        return found, None


def inverse_factor(matrix: Tensor, jitter: float) -> Tensor:
    """The inverse of ``cholesky(matrix, jitter)``, for one matrix."""
    return _InverseFactor.apply(matrix, jitter)
