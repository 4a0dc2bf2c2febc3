"""The likelihood sees X only through the kernel, so draws are aligned or made invariant."""

import numpy as np


def align(draws: np.ndarray, reference: np.ndarray, shift: bool) -> np.ndarray:
    """Turn and mirror each draw [..., N, Q] to lie closest to ``reference``, and maybe shift it."""
    centre = reference.mean(0) if shift else 0
    draws = draws - draws.mean(-2, keepdims=True) if shift else draws
    left, _, right = np.linalg.svd(np.swapaxes(draws, -1, -2) @ (reference - centre))
    return draws @ left @ right + centre


def distances(draws: np.ndarray) -> np.ndarray:
    """The distance of each pair of rows, [..., N (N - 1) / 2]."""
    first, second = np.triu_indices(draws.shape[-2], 1)
    axes = np.moveaxis(draws, -1, 0)
    return np.sqrt(sum((axis[..., first] - axis[..., second]) ** 2 for axis in axes))
