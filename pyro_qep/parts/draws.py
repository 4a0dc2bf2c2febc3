"""Standard normal draws, random and fixed."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from .effects import TURN

Generator = torch.Generator | None


def normal_points(count: int, size: int, seed: int = 0) -> Tensor:
    """Evenly spread standard normal points, the same on every call."""
    uniform = SobolEngine(size, scramble=True, seed=seed).draw(count, dtype=torch.float64)
    return torch.special.ndtri(uniform.clamp(1e-9, 1 - 1e-9))


@contextmanager
def seeded(source: int | Generator, device: torch.device) -> Iterator[None]:
    """For torch's distributions, which take no generator. The global one is put back after."""
    if isinstance(source, torch.Generator):
        source = int(torch.randint(2**62, (), generator=source, device=source.device))
    cuda = device.type == "cuda"
    with TURN, torch.random.fork_rng([device] if cuda else [], enabled=source is not None):
        if source is not None:
            (torch.cuda if cuda else torch.default_generator).manual_seed(source)
        yield


def normal_like(like: Tensor, shape: tuple[int, ...], generator: Generator) -> Tensor:
    return torch.randn(shape, dtype=like.dtype, device=like.device, generator=generator)


def choose(log_weights: Tensor, generator: Generator) -> Tensor:
    """One index along the last dimension for each of the others, by Gumbel's trick."""
    clocks = torch.empty_like(log_weights).exponential_(generator=generator)
    return (log_weights - clocks.log()).argmax(-1)
