"""For q < 2, a q-exponential vector is a Gaussian one with a random precision.

Let a = q/2 and let d be the size of the vector. The squared radius is (2 G)^(1/a) with
G ~ Gamma(d/2), and G^(1/a) has the law of G B / S. Here B ~ Beta(a d/2, (1 - a) d/2), and S is a
positive a-stable variable tilted by S^(-a d/2). Kanter's representation gives
log S = (h(u) - (1 - a) log E) / a, where E ~ Gamma(1 + (1 - a) d/2), u has a density
proportional to exp(-h(u) d/2) on (0, pi), and

    h(u) = a log sin(a u) + (1 - a) log sin((1 - a) u) - log sin u.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from . import radial


class ScaleMixture:
    """Three unconstrained numbers stand for the precision of one unit-scaled vector."""

    def __init__(self, size: int, q: float) -> None:
        a = self.a = q / 2
        self.half, self.rest = size / 2, (1 - a) * size / 2
        log_v = float(radial.log_variance(size, torch.tensor(q, dtype=torch.float64)))
        self.offset = (1 - 1 / a) * math.log(2) + log_v
        self.angles = torch.tensor([a, 1 - a, 1], dtype=torch.float64) * math.pi
        self.powers = torch.tensor([a, 1 - a, -1], dtype=torch.float64)

    def __call__(self, free: Tensor) -> tuple[Tensor, Tensor]:
        """The log precision, and the log density of ``free`` [..., 3] up to a constant."""
        a, logs = self.a, logsigmoid(free[..., :2])
        log_u, log_w = logs.unbind(-1)
        log_e = free[..., 2] + math.log1p(self.rest)
        h = (log_u.exp()[..., None] * self.angles).sin().log() @ self.powers
        log_b = (-(log_w / self.rest).expm1()).log()  # w = (1 - B)^rest has light tails at any q.
        jacobians = (2 * logs - free[..., :2]).sum(-1)
        log_density = jacobians - self.half * h + (a * self.half - 1) * log_b
        log_density = log_density + (1 + self.rest) * log_e - log_e.exp()
        return (h - (1 - a) * log_e) / a - log_b + self.offset, log_density
