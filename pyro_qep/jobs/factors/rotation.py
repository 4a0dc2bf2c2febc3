"""The axes along which the columns' slopes are sparsest, under a q-exponential prior.

A point z has unit covariance. G_j, one of the ``grams`` [..., D, K, K], is the mean outer product
of column j's gradient in z. The factors are s = T z, where T's rows have unit length. Column k of
T^-1 is r_k, so r_k^T G_j r_k is column j's mean squared slope along factor k. The penalty is

    sum_j sum_k (r_k^T G_j r_k + epsilon)^(q / 2)

which for a linear map is the component loss of Jennrich (2006).
"""

from dataclasses import dataclass

import numpy as np

_TOLERANCE = 1e-4  # radians


def random_turns(shape: tuple[int, ...], size: int, generator: np.random.Generator) -> np.ndarray:
    """Uniform orthogonal matrices, [*shape, size, size]."""
    turns, triangles = np.linalg.qr(generator.normal(size=(*shape, size, size)))
    return turns * np.sign(np.einsum("...kk->...k", triangles))[..., None, :]


def _flat(grams: np.ndarray) -> np.ndarray:
    return grams.reshape(*grams.shape[:-2], -1)


@dataclass(frozen=True)
class Rotation:
    oblique: bool
    q: float
    epsilon: float = 0.01  #: of a typical column's summed squares; smaller ones count as zero

    def best(
        self, grams: np.ndarray, starts: np.ndarray, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """T and its penalty, from the best of the ``starts``, [..., S, K, K], of each problem."""
        turns, penalties = self._descend(grams[..., None, :, :, :], starts, steps)
        lowest = penalties.argmin(-1)[..., None, None, None]
        return np.take_along_axis(turns, lowest, -3).squeeze(-3), penalties.min(-1)

    def penalty(self, grams: np.ndarray, turns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With each term's slope in its square, [..., D, K], up to a constant factor."""
        directions = np.linalg.inv(turns).mT
        outer = directions[..., None] * directions[..., None, :]
        squares = (_flat(grams) @ _flat(outer).mT).clip(0) + self.epsilon
        terms = squares ** (self.q / 2)
        return terms.sum((-2, -1)), terms / squares

    def _descend(
        self, grams: np.ndarray, turns: np.ndarray, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """All problems at once. Each has its own step length, which grows while steps succeed."""
        eye = np.eye(turns.shape[-1])
        penalties, weights = self.penalty(grams, turns)
        rates = np.ones((*penalties.shape, 1, 1))
        for _ in range(steps):
            step = self._newton(grams, turns, weights) * rates
            if np.abs(step / rates.clip(1)).max(initial=0) < _TOLERANCE:
                break
            step = step / np.linalg.norm(step, axis=(-2, -1), keepdims=True).clip(1)
            moved = np.linalg.solve(eye - step / 2, (eye + step / 2) @ turns)  # Cayley's map
            moved /= np.linalg.norm(moved, axis=-1, keepdims=True)
            new_penalties, new_weights = self.penalty(grams, moved)
            better = (new_penalties < penalties)[..., None, None]
            turns = np.where(better, moved, turns)
            weights = np.where(better, new_weights, weights)
            penalties = np.minimum(new_penalties, penalties)
            rates *= np.where(better, 1.5, 0.4)
        return turns, penalties

    def _newton(self, grams: np.ndarray, turns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """E, for T <- (I + E) T, by the diagonal of the curvature with the weights held fixed.

        The penalty is concave in the squares, so the weighted sum of squares bounds it above.
        """
        size = turns.shape[-1]
        directions = np.linalg.inv(turns)
        weighted = (weights.mT @ _flat(grams)).reshape(*weights.shape[:-2], size, size, size)
        along = weighted @ directions[..., None, :, :]
        pull = np.einsum("...il,...kik->...lk", directions, along)
        bend = np.einsum("...il,...kil->...lk", directions, along) + 1e-12
        if not self.oblique:
            return (pull - pull.mT) / (bend + bend.mT)
        own = np.einsum("...kk->...k", pull)[..., None]
        return (pull - own * (turns @ turns.mT)) / (bend + own)
