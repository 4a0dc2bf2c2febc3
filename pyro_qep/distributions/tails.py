"""The distribution function of a scalar law that is a monotone image of a standard normal."""

import math
from typing import Any

import torch
from torch import Tensor


class NormalTails:
    """A subclass gives ``_normal``: the standard normal number that a finite value comes from."""

    def _score(self: Any, value: Tensor) -> Tensor:
        """In float64, since the gradient of a log tail is a difference of two large numbers."""
        if self.event_shape:
            raise NotImplementedError("only a scalar law has a distribution function")
        if self._validate_args:
            self._validate_sample(value)
        value = value.double()
        z = torch.where(value.isinf(), value, self._normal(value.nan_to_num(math.nan, 0, 0)))
        return z.double().expand(torch.broadcast_shapes(z.shape, self.batch_shape))

    def cdf(self: Any, value: Tensor) -> Tensor:
        return (torch.erfc(-self._score(value) / math.sqrt(2)) / 2).to(self.mean.dtype)

    def log_cdf(self: Any, value: Tensor) -> Tensor:
        """log P(u <= value), which stays accurate far into the tail."""
        return torch.special.log_ndtr(self._score(value)).to(self.mean.dtype)

    def log_survival(self: Any, value: Tensor) -> Tensor:
        """log P(u > value), the term of a datum that is censored from above."""
        return torch.special.log_ndtr(-self._score(value)).to(self.mean.dtype)
