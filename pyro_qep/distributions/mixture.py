"""For q < 2, a q-exponential vector is a Gaussian one with a random precision.

Let a = q/2 and let d be the size of the vector. The squared radius is (2 G)^(1/a) with
G ~ Gamma(d/2), and G^(1/a) has the law of G B / S. Here B ~ Beta(a d/2, (1 - a) d/2), and S is a
positive a-stable variable tilted by S^(-a d/2). Kanter's representation gives
log S = (h(u) - (1 - a) log E) / a, where E ~ Gamma(1 + (1 - a) d/2), u has a density
proportional to exp(-h(u) d/2) on (0, pi), and

    h(u) = a log sin(a u) + (1 - a) log sin((1 - a) u) - log sin u.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.special import log_expit

from . import radial

Array = np.ndarray


class ScaleMixture:
    """Three unconstrained numbers stand for the precision of one unit-scaled vector. In NumPy.

    :param size: of the vectors, or of each.
    """

    def __init__(self, size: int | Array, q: float) -> None:
        a = self.a = q / 2
        self.half, self.rest = size / 2, (1 - a) * size / 2
        shape = torch.tensor(q, dtype=torch.float64)
        log_v = radial.log_variance(torch.tensor(size), shape).numpy()
        self.offset = (1 - 1 / a) * math.log(2) + log_v
        self.angles, self.powers = np.array([[a], [1 - a], [1]]) * math.pi, np.array([a, 1 - a, -1])
        self.rates = self.powers * self.angles[:, 0]

    def __call__(self, free: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
        """For ``free`` [3, N]: the log precisions, and the log densities up to a constant.

        The last result takes the derivative of some function in the log precisions, and gives the
        flat gradient in ``free`` of that function plus the log densities.
        """
        a, logs = self.a, log_expit(free[:2])
        shares = np.exp(logs)  # u / pi, and w = (1 - B)^rest, which has light tails at any q.
        angles, log_e = self.angles * shares[0], free[2] + np.log1p(self.rest)
        b, e = -np.expm1(logs[1] / self.rest), np.exp(log_e)
        h = self.powers.dot(np.log(np.sin(angles)))
        log_b, jacobians = np.log(b), 2 * logs - free[:2]
        log_density = jacobians[0] + jacobians[1] - self.half * h + (a * self.half - 1) * log_b
        log_density += (1 + self.rest) * log_e - e

        def back(slope: Array) -> Array:
            d_log_u = (slope / a - self.half) * self.rates.dot(shares[0] / np.tan(angles))
            d_log_w = (a * self.half - 1 - slope) * (1 - 1 / b) / self.rest
            first = np.array([d_log_u, d_log_w]) * (1 - shares) + (1 - 2 * shares)
            return np.concatenate([first.ravel(), slope * (1 - 1 / a) + (1 + self.rest) - e])

        return h / a + (1 - 1 / a) * log_e - log_b + self.offset, log_density, back
