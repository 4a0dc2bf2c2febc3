"""The shape parameter q of one part of a model, fixed or learned."""

import math
from numbers import Real

import torch
from torch import Tensor, nn

from ..distributions import radial

LEARN = "learn"
_START = 1.5


def check_q(q: object, name: str = "q") -> None:
    if isinstance(q, str) and q == LEARN:
        return
    if isinstance(q, bool) or not isinstance(q, Real) or not 0 < float(q) <= 2:
        raise ValueError(
            f"{name} must be 'learn' or a number with 0 < {name} <= 2, not {q!r} "
            "(the sparse bound does not hold above 2)"
        )


class Shape(nn.Module):
    """A learned q stays between ``lowest`` and 2, on a log scale."""

    fixed: Tensor
    learning_rate = 0.1

    def __init__(self, q: float | str, lowest: float) -> None:
        super().__init__()
        self.learned = q == LEARN
        self.gaussian = q == 2
        self.span = math.log(lowest / 2)
        if self.learned:
            share = torch.tensor(math.log(_START / 2) / self.span, dtype=torch.float64)
            self.raw = nn.Parameter(share.logit())
        else:
            self.register_buffer("fixed", torch.tensor(float(q), dtype=torch.float64))

    def fresh(self) -> "Shape":
        """Another q of the same kind: the same number, or one that is learned on its own."""
        return Shape(LEARN if self.learned else float(self.fixed), 2 * math.exp(self.span))

    def forward(self) -> Tensor:
        return 2 * (self.raw.sigmoid() * self.span).exp() if self.learned else self.fixed

    def typical_share(self, d: int) -> Tensor:
        """Typical squared radius over its mean, in d dimensions: 1 at q = 2, less below."""
        q = self().detach()
        return (radial.log_stretch(d, q, "process") - radial.log_variance(d, q)).exp()
