"""Standard normal draws, random and fixed."""

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

Generator = torch.Generator | None


def normal_points(count: int, size: int, seed: int = 0) -> Tensor:
    """Evenly spread standard normal points, the same on every call."""
    uniform = SobolEngine(size, scramble=True, seed=seed).draw(count, dtype=torch.float64)
    return torch.special.ndtri(uniform.clamp(1e-9, 1 - 1e-9))


def normal_like(like: Tensor, shape: tuple[int, ...], generator: Generator) -> Tensor:
    return torch.randn(shape, dtype=like.dtype, device=like.device, generator=generator)


def choose(log_weights: Tensor, generator: Generator) -> Tensor:
    """One index along the last dimension for each of the others, by Gumbel's trick."""
    clocks = torch.empty_like(log_weights).exponential_(generator=generator)
    return (log_weights - clocks.log()).argmax(-1)
