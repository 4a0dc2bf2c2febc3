"""The maximum-likelihood X of the joint model with a linear kernel."""

import math
from typing import Any

import numpy as np
import torch
from scipy.optimize import brentq


def linear_mle(Y: Any, n_components: int, q: float, alpha: float = 1.0, beta: float = 1.0) -> Any:
    """Maximise the unscaled q-ED likelihood of Y, used as given, with K = X X^T/alpha + I/beta.

    With Y Y^T / D = U diag(lambda) U^T, the maximum is X = U diag(sqrt(alpha (c lambda - 1/beta)))
    up to a rotation. An axis with c lambda <= 1/beta is all zeros. The number c solves

        c = (1 - q/2) N D / r + (q/2) r^(q/2 - 1),   r = D sum_i lambda_i / e_i,

    where e are the eigenvalues of K. Returns X, [N, n_components], as a tensor if Y is one.
    """
    table = np.asarray(Y.detach().cpu() if isinstance(Y, torch.Tensor) else Y, dtype=float)
    if table.ndim != 2 or not table.size or not np.isfinite(table).all() or not table.any():
        raise ValueError("Y must be a matrix of finite numbers, not all zero")
    if not (n_components >= 1 and all(0 < value < math.inf for value in (q, alpha, beta))):
        raise ValueError("n_components, q, alpha and beta must be positive")
    n_rows, n_columns = table.shape
    left, singular, _ = np.linalg.svd(table, full_matrices=False)
    rank = int((singular > singular[0] * max(table.shape) * np.finfo(float).eps).sum())
    spectrum, kept = singular[:rank] ** 2 / n_columns, min(n_components, rank)
    if rank <= n_components and 2 * rank + (q - 2) * n_rows <= 0:
        raise ValueError(
            f"the likelihood has no maximum: {n_components} components span all of Y (rank {rank}) "
            f"and 2 rank + (q - 2) N <= 0, so it rises as X grows. Use fewer components or a "
            "larger q."
        )
    c = math.exp(_best_log_c(spectrum, kept, n_rows, n_columns, q, beta))
    X = np.zeros((n_rows, n_components))
    X[:, :kept] = left[:, :kept] * np.sqrt(alpha * np.maximum(c * spectrum[:kept] - 1 / beta, 0))
    if isinstance(Y, torch.Tensor):
        return torch.as_tensor(X, dtype=Y.dtype if Y.is_floating_point() else None, device=Y.device)
    return X


def _best_log_c(
    spectrum: np.ndarray, kept: int, n_rows: int, n_columns: int, q: float, beta: float
) -> float:
    """The root of the likelihood's slope in log c. In log e the likelihood has a single peak."""
    log_spectrum, log_floor = np.log(spectrum), -math.log(beta)

    def slope(log_c: float) -> float:
        log_e = np.full(len(spectrum), log_floor)
        log_e[:kept] = np.maximum(log_c + log_spectrum[:kept], log_floor)
        log_r = math.log(n_columns) + np.logaddexp.reduce(log_spectrum - log_e)
        wanted = (1 - q / 2) * n_rows * n_columns + q / 2 * math.exp(min(log_r * q / 2, 600))
        return wanted - math.exp(min(log_c + log_r, 650))

    low = log_floor - log_spectrum[0]  # Below this every axis is off.
    if slope(low) <= 0:
        return low - 1
    high = low + 1
    while slope(high) > 0:
        high += 2
        if high > 600:
            raise ValueError("the likelihood has no maximum that a float can hold")
    return brentq(slope, low, high, xtol=1e-14)
