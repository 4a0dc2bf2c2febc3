"""The autoguide of a user's latent sites: a normal for each number, in unconstrained coordinates.

A site that the rows share has its guide here. It is kept in the model, because new rows need it.
A site with a value for each row takes further columns of the rows' latents, so that their guide,
their minibatches and the inference for new rows serve it as they do X.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from pyro.distributions import Distribution, Normal
from torch import Tensor, nn
from torch.distributions import Transform, biject_to

from ..distributions.base import unwrapped
from ..parts.draws import normal_like, seeded

_SPREAD = 0.1
_STARTS = 101  # draws from a site's prior, whose median is its start


@dataclass(frozen=True)
class Guided:
    """A site's value, with the log density that its guide gives, less that of the rows' latents."""

    value: Tensor
    log_guide: Tensor  # one number, or one for each row
    by_row: bool


def bijection(law: Distribution) -> Transform:
    return biject_to(unwrapped(law).support)


@torch.no_grad()
def median(law: Distribution, device: torch.device) -> Tensor:
    """The prior's, roughly, in unconstrained coordinates."""
    with seeded(0, device):
        draws = bijection(law).inv(law.sample(torch.Size([_STARTS])))
    return draws.double().nanmedian(0).values.nan_to_num(0, 0, 0)


class SiteGuide(nn.Module):
    def __init__(self, loc: Tensor) -> None:
        super().__init__()
        self.loc = nn.Parameter(loc.detach().clone())
        self.log_scale = nn.Parameter(torch.full_like(self.loc, math.log(_SPREAD)))

    def forward(self, law: Distribution, generator: torch.Generator | None, like: Tensor) -> Guided:
        """A draw or, with no generator, the median."""
        guide = Normal(self.loc, self.log_scale.exp(), validate_args=False)
        free: Tensor = self.loc
        if generator is not None:
            free = free + guide.scale * normal_like(free, free.shape, generator)
        transform = bijection(law)
        narrow = free.to(like.dtype)
        value = transform(narrow)
        jacobian = transform.log_abs_det_jacobian(narrow, value).sum()
        return Guided(value, guide.log_prob(free).sum() - jacobian, False)


class OwnSites(nn.Module):
    """``by_row`` has each such site's shape in one row, and its start there."""

    def __init__(self) -> None:
        super().__init__()
        self.by_row: dict[str, Tensor] = {}
        self.register_load_state_dict_pre_hook(_declare_saved)

    def shared(self, name: str) -> SiteGuide | None:
        return dict(self.named_children()).get(_key(name))  # type: ignore[return-value]

    def declare(self, name: str, loc: Tensor) -> None:
        self.add_module(_key(name), SiteGuide(loc))

    @property
    def width(self) -> int:
        return sum(start.numel() for start in self.by_row.values())

    def columns(self) -> Iterator[tuple[str, slice]]:
        """Counted from the first that follows the model's own."""
        first = 0
        for name, start in self.by_row.items():
            yield name, slice(first, first + start.numel())
            first += start.numel()

    def of_rows(self, name: str, law: Distribution, latents: Tensor) -> Guided:
        """From the rows' further latents, [n, width], which are 0 at the site's start."""
        start = self.by_row[name].to(latents)
        free = latents[:, dict(self.columns())[name]].reshape(-1, *start.shape) + start
        transform = bijection(law)
        value = transform(free)
        jacobian = transform.log_abs_det_jacobian(free, value).reshape(len(free), -1).sum(1)
        return Guided(value, -jacobian, True)

    def generator(self) -> torch.Generator | None:
        """For a step's draws. It follows the guides' values, which all workers have alike."""
        values = [part.detach().flatten() for part in self.parameters()]
        if not values:
            return None
        return torch.Generator(values[0].device).manual_seed(hash(float(torch.cat(values).sum())))


def _key(name: str) -> str:
    return "site_" + name.replace(".", "/")


def _declare_saved(own: OwnSites, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for key in [key for key in state if key.startswith(prefix) and key.endswith(".loc")]:
        name = key.removeprefix(prefix + "site_").removesuffix(".loc")
        if own.shared(name) is None:
            own.declare(name, state[key])
