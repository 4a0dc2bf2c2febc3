"""Formulas of the standard q-exponential law, which depend on a point only through its radius.

``d`` is the size of one event, ``r`` the squared Mahalanobis distance from the location, and
``v`` the variance of one unscaled coordinate. Everything is in logs: at q = 0.05, r passes 1e200.
``log_density``, ``weight`` and ``push_factor`` take tensors, or NumPy arrays and numbers.
"""

import math
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

SCALINGS = ("none", "process", "unit")
LOG_2PI = math.log(2 * math.pi)

Size = int | Tensor
Values = TypeVar("Values", Tensor, np.ndarray)


def check_scaling(scaling: str) -> None:
    if scaling not in SCALINGS:
        raise ValueError(f"scaling must be one of {SCALINGS}, not {scaling!r}")


def _exp(x: Any) -> Any:
    return np.exp(x) if isinstance(x, np.ndarray | float) else x.exp()


def _log(d: Size) -> float | Tensor:
    return d.double().log() if isinstance(d, Tensor) else math.log(d)


def log_variance(d: Size, q: Tensor) -> Tensor:
    """log v(d, q), in float64, because the two log-gammas nearly cancel when d is large."""
    half = d.double() / 2 if isinstance(d, Tensor) else d / 2
    log_gamma = half.lgamma() if isinstance(half, Tensor) else math.lgamma(half)
    power = 2 / q.double()
    return power * math.log(2) + (power + half).lgamma() - (log_gamma + _log(d))


def log_stretch(d: Size, q: Tensor, scaling: str) -> Tensor:
    """Log of the number that a scaling divides the scale matrix by, in float64."""
    if scaling == "unit":
        return log_variance(d, q)
    if scaling == "process":
        return (2 / q.double() - 1) * _log(d)
    return torch.zeros_like(q, dtype=torch.float64)


def log_density(log_r: Values, d: Any, q: Any, stretch: Any) -> Values:
    """Log density at squared radius r, for the scale matrix ``I * exp(-stretch)``.

    With t = (r e^stretch)^(q/2), which is chi-squared, this is
    log(q/2) + (d/2) (log t - log r - log 2 pi) - t/2. It has no special case at q = 2.
    """
    half_q = q / 2
    log_t = (log_r + stretch) * half_q
    log_half_q = math.log(half_q) if isinstance(half_q, float) else half_q.log()
    return (log_t - log_r - LOG_2PI) * (d / 2) - _exp(log_t) / 2 + log_half_q


def weight(log_r: Values, d: Any, q: Any, stretch: Any) -> Values:
    """-2 d(log density)/dr: the precision of the Gaussian that touches the density at r."""
    half_q = q / 2
    t = _exp((log_r + stretch) * half_q)
    return (t * half_q + (1 - half_q) * d) * _exp(-log_r)


def entropy(d: int, q: Tensor, stretch: Tensor) -> Tensor:
    """Entropy for the scale matrix ``I * exp(-stretch)``, in float64."""
    q = q.double()
    mean_log_t = math.log(2) + torch.tensor(d / 2, dtype=torch.float64).digamma().item()
    return d / 2 * (LOG_2PI + 1 - stretch + (2 / q - 1) * mean_log_t) - (q / 2).log()


def push_factor(log_t: Values, q: Any, stretch: Any) -> Values:
    """What multiplies a standard normal vector of squared length t to make it q-exponential."""
    return _exp(log_t * (1 / q - 0.5) - stretch / 2)


def polar(vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Split [..., d] into unit directions, log squared lengths and a mask of zero vectors.

    The lengths are float64 and neither overflow nor underflow. A zero vector gets the direction
    of the first axis and a log length of 0, so that no gradient is NaN.
    """
    largest = vectors.detach().abs().amax(-1, keepdim=True)
    zero = largest == 0
    largest = largest.masked_fill(zero, 1)
    first_axis = torch.arange(vectors.size(-1), device=vectors.device) == 0
    shrunk = (vectors / largest).masked_fill(zero & first_axis, 1)
    squares = shrunk.square().sum(-1, keepdim=True)
    log_r = squares.double().log() + 2 * largest.double().log()
    return shrunk * squares.rsqrt(), log_r.squeeze(-1), zero.squeeze(-1)
