"""The likelihood sees X only through the kernel, so draws are aligned or made invariant."""

import numpy as np


def align(draws: np.ndarray, reference: np.ndarray, shift: bool) -> np.ndarray:
    """Turn, mirror and maybe shift draws [..., N, Q] onto their mean, then onto ``reference``."""
    centre = reference.mean(0) if shift else 0
    draws = draws - draws.mean(-2, keepdims=True) if shift else draws
    goal = reference - centre
    for _ in range(3):  # A reference with a switched-off axis says nothing of that axis.
        draws = draws @ _rotation(draws, goal)
        goal = draws.reshape(-1, *goal.shape).mean(0)
    return draws @ _rotation(goal, reference - centre) + centre


def _rotation(points: np.ndarray, goal: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(np.swapaxes(points, -1, -2) @ goal)
    return left @ right


def distances(draws: np.ndarray) -> np.ndarray:
    """The distance of each pair of rows, [..., N (N - 1) / 2]."""
    first, second = np.triu_indices(draws.shape[-2], 1)
    axes = np.moveaxis(draws, -1, 0)
    return np.sqrt(sum((axis[..., first] - axis[..., second]) ** 2 for axis in axes))
