"""A Cholesky factorisation that adds as little jitter as it must."""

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
