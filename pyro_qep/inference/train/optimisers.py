"""Adam for what the rows share, and a natural-gradient Adam for each row's own guide."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

_RATE = 0.1
_MOMENTUM = 0.8
_MEMORY = 0.95  # of the squared gradients
_SPREAD_RATE = 0.2
_SPREAD_MOMENTUM = 0.7
_ADAM: dict[str, Any] = {"beta1": _MOMENTUM, "beta2": _MEMORY, "eps": 1e-6, "weight_decay": 0}
_ADAM |= {"fused": True, "maximize": False, "amsgrad": False}


class SharedAdam:
    """Ascent on many small parameters at once, through one flat vector.

    A module's ``learning_rate``, if it has one, is that of the parameters that it holds itself.
    """

    def __init__(self, root: torch.nn.Module, without: list[Tensor]) -> None:
        found = {
            parameter: getattr(module, "learning_rate", _RATE)
            for module in root.modules()
            for parameter in module.parameters(recurse=False)
            if parameter.requires_grad and not any(parameter is other for other in without)
        }
        self.parameters = list(found)
        self.sizes = [p.numel() for p in self.parameters]
        rates = [torch.full_like(p, rate).flatten() for p, rate in found.items()]
        self.rates = torch.cat(rates).double()
        self.moments = self.rates.new_zeros(2, len(self.rates))
        self._rates = found

    def slow(self, parameter: Tensor | None, share: float) -> None:
        """Give a parameter this share of its usual rate, if it is trained."""
        for own, rates in zip(self.parameters, self.rates.split(self.sizes), strict=True):
            if own is parameter:
                rates.fill_(share * self._rates[own])

    @torch.no_grad()
    def step(self, gradient: Tensor, factor: float, count: int) -> None:
        first, second = self.moments
        move = torch.zeros_like(first)
        taken = torch.full((), count - 1, dtype=torch.float32, device=move.device)
        adam([move], [gradient], [first], [second], [], [taken], lr=factor, **_ADAM)
        moves = move.mul_(self.rates).split(self.sizes)
        for parameter, own in zip(self.parameters, moves, strict=True):
            parameter.sub_(own.view(parameter.shape))  # Adam went downhill.


class RowAdam:
    """Natural-gradient steps on each row's guide, with momentum. They touch only the given rows.

    In units of a row's own standard deviations the curvature is near 1 for every row and axis, so
    one step size suits a sharply placed row and an unused axis alike. Adam's division only
    shortens a step, where the gradient is large: an axis that has settled stays still.
    """

    def __init__(self, loc: Tensor, log_scale: Tensor, batches_per_pass: int) -> None:
        self.loc = loc
        self.log_scale = log_scale
        of_means = 0.9 if batches_per_pass <= 4 else 0.8  # Long momentum needs frequent visits.
        self.momenta = loc.new_tensor([of_means, _SPREAD_MOMENTUM]).repeat_interleave(loc.size(1))
        self.first = loc.new_zeros(len(loc), 2 * loc.size(1))
        self.second = torch.ones_like(self.first)

    @torch.no_grad()
    def step(self, index: Any, gradient: Tensor, score: Tensor | float, factor: float) -> None:
        """:param score: a control variate, which is added to the gradient in those units."""
        n_axes, log_scale = self.loc.size(1), self.log_scale[index]
        scale = log_scale.exp()
        gradient[:, :n_axes] *= scale
        gradient += score
        first = self.first[index].lerp_(gradient, 1 - self.momenta)
        second = self.second[index].lerp_(gradient * gradient, 1 - _MEMORY)
        move = first * (second + 1).rsqrt_()
        loc = self.loc[index].addcmul_(scale, move[:, :n_axes], value=factor)
        log_scale.add_(move[:, n_axes:], alpha=factor * _SPREAD_RATE)
        if isinstance(index, Tensor):  # Indexing made copies.
            self.first[index], self.second[index] = first, second
            self.loc[index], self.log_scale[index] = loc, log_scale
