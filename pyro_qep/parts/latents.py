"""The prior of X, and the family that its guide comes from."""

import math
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import numpy as np
import pyro
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from ..data.rows import Rows
from ..distributions import MultivariateQExponential, radial
from .draws import Generator, normal_like, seeded
from .effects import purpose
from .mixture import Mixture, Standard
from .prior import RowPrior
from .shape import LEARN, Shape, check_q
from .slot import Slot

LOWEST_Q = 0.5
_TAIL_SHARE = 0.002
Plate = AbstractContextManager[Any]


class Latents(nn.Module):
    """x_n ~ q-ED_Q(prior_mean_n, diag(prior_std_n^2)), unit-scaled, each row on its own.

    A guide is the same law with a mean, deviations and q of its own. A row's ``local`` parameters
    are its means, then the logs of its deviations: [n, 2Q]. A subclass needs only ``prior``,
    ``guide``, or both.

    :param prior_mean, prior_std: [N, Q], or anything that expands to it; 0 and 1 by default.
    :param dtype: of X, and so of the products over rows.
    """

    independent = True  #: whether the rows are
    adapts = False  #: whether its prior has a closed form to ``adopt`` from what the rows say
    pace = 1.0  #: of each row's steps in training
    by_row: tuple[str, ...] = ("prior_mean", "prior_std")  #: buffers with a line for each row
    origin: Tensor
    prior_mean: Tensor | None
    prior_std: Tensor | None

    def __init__(
        self,
        n_rows: int,
        n_axes: int,
        q: float | str = LEARN,
        *,
        prior_mean: Tensor | None = None,
        prior_std: Tensor | None = None,
        dtype: torch.dtype = torch.float64,
    ) -> None:
        super().__init__()
        check_q(q, "latent_q")
        self.n_rows, self.n_axes, self.q = n_rows, n_axes, Shape(q, LOWEST_Q)
        self.widths = {"X": n_axes}  # of the sites that make up a row's latents
        self.register_buffer("origin", torch.zeros(n_axes, dtype=dtype), persistent=False)
        for name, given in (("prior_mean", prior_mean), ("prior_std", prior_std)):
            full = None if given is None else given.to(dtype).expand(n_rows, n_axes).clone()
            self.register_buffer(name, full)
        self.learned: Slot[Any] = Slot(Standard(), Mixture)

    @property
    def exchangeable(self) -> bool:
        """Whether the prior is the same for all axes."""
        return self.prior_mean is None and self.prior_std is None

    @property
    def alike(self) -> bool:
        """Whether the rows are independent draws from one prior, which a mixture can refine."""
        return self.prior_mean is None and self.prior_std is None

    @property
    def mixture(self) -> Mixture | None:
        """The prior that new rows are scored under, if one was learned after the fit."""
        return self.learned.value if isinstance(self.learned.value, Mixture) else None

    def side(self, index: Tensor | slice) -> dict[str, Tensor]:
        """The side information that this part keeps of the training rows."""
        kept = {"prior_mean": self.prior_mean, "prior_std": self.prior_std}
        return {name: part[index] for name, part in kept.items() if part is not None}

    def take(self, index: Tensor) -> None:
        """Become the latents of these training rows, in this order. They may repeat."""
        for name, buffer in self.named_buffers(recurse=False):
            if name in self.by_row:
                setattr(self, name, buffer[index])
        self.n_rows = len(index)

    def moments(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The prior mean and standard deviation of each row, [n, Q]; 0 and 1 if it has none."""
        zeros = self.origin.to(rows.values).expand(len(rows), -1)
        mean, std = zeros.clone(), zeros + 1
        with torch.no_grad(), suppress(NotImplementedError):
            law = self._on_its_own(rows)
            mean[:, : self.n_axes] = law.mean.nan_to_num(0, 0, 0)
            std[:, : self.n_axes] = law.stddev.nan_to_num(1, 1)
        return mean, std

    def _on_its_own(self, rows: Rows) -> Distribution:
        return self.prior(rows)

    def refuse(self, feature: str) -> None:
        """Raise a ``ValueError`` if a feature that needs independent rows cannot be had."""

    def shuffled(self, generator: np.random.Generator) -> np.ndarray:
        """An order of the training rows, any run of which can be a minibatch."""
        return generator.permutation(self.n_rows)

    def guide_shape(self) -> Shape:
        """The guide's q: the prior's if that is fixed, and a parameter if that is learned."""
        return self.q.fresh()

    def plate(self, rows: Rows) -> Plate:
        index, device = rows.index, rows.values.device
        if purpose():
            return nullcontext()
        if isinstance(index, slice):
            index = torch.arange(rows.n_table, device=device)[index]
        return pyro.plate("rows", rows.n_table, subsample=index, dim=-1, device=str(device))

    def within(self, plate: Plate, rows: Rows) -> Plate:
        """Where the site of X stands."""
        return plate

    def row_prior(self, rows: Rows) -> RowPrior:
        """The built-in prior of a row on its own, with its quadratic bound."""
        return RowPrior(rows, self.n_axes, None if self.q.gaussian else self.q())

    def prior(self, rows: Rows) -> Any:
        """The distribution of X, with a batch of n rows and events of Q axes."""
        return self.row_prior(rows) if purpose() else self.row_prior(rows).full()

    def guide(self, local: Tensor, q: Shape, rows: Rows) -> Any:
        loc, log_scale = local.chunk(2, -1)
        return MultivariateQExponential(loc, q=q(), scaling="unit", scale_diag=log_scale.exp())

    def draw(self, local: Tensor, normal: Tensor, q: Shape, rows: Rows) -> tuple[Tensor, Tensor]:
        """X from standard normal draws [n, Q], and the guide's total log density there."""
        (loc, log_scale), size = local.chunk(2, -1), normal.size(-1)
        t = (normal * normal).sum(-1, keepdim=True).double().clamp(min=1e-30)
        if q.gaussian:
            log_density = -(t.sum() + normal.numel() * radial.LOG_2PI) / 2
        else:
            shape, log_t = q(), t.log()
            stretch = radial.log_variance(size, shape)
            normal = normal * radial.push_factor(log_t, shape, stretch).to(normal.dtype)
            # The density at r = t^(2/q) exp(-stretch). Only sums over the rows are needed.
            each = (stretch - radial.LOG_2PI) * (size / 2) + (shape / 2).log()
            log_density = each * len(t) + (0.5 - 1 / shape) * (size * log_t.sum()) - t.sum() / 2
        return torch.addcmul(loc, log_scale.exp(), normal), log_density - log_scale.sum()

    def score(self, normal: Tensor) -> Tensor | float:
        """The score of a normal guide at those draws, [n, 2Q], in units of its deviations.

        Its mean is 0, and it cancels the noise of a row's gradient as far as the posterior is that
        guide (Roeder, Wu and Duvenaud, 2017).
        """
        return torch.cat([normal, normal * normal - 1], -1)

    def _draw_any(self, local: Tensor, normal: Tensor, q: Shape, rows: Rows) -> tuple[Tensor, ...]:
        law = self.guide(local, q, rows)
        with seeded(hash(float(normal.sum())), normal.device):
            X = law.rsample()
        return X.to(local), law.log_prob(X).sum()

    def __init_subclass__(cls) -> None:
        """``draw`` and ``score`` are made for one ``guide``, so they go when that is replaced."""
        if "guide" in vars(cls) and "score" not in vars(cls):
            cls.score = lambda self, normal: 0.0  # type: ignore[method-assign]
        if "guide" in vars(cls) and "draw" not in vars(cls):
            cls.draw = cls._draw_any  # type: ignore[method-assign, assignment]

    def typical_share(self, q: Shape) -> Tensor:
        """A row's typical squared distance from its guide's mean, over its average one."""
        return q.typical_share(self.n_axes)

    def refined(self, X: Tensor, log_prior: Tensor) -> Tensor:
        """[..., n], under the mixture if there is one. The fitted prior keeps the far tails."""
        if self.mixture is None:
            return log_prior
        mixed = self.mixture.log_density(X) + math.log1p(-_TAIL_SHARE)
        return mixed.logaddexp(log_prior + math.log(_TAIL_SHARE))

    def distances(self, anchors: Tensor, rows: Rows) -> Tensor | float:
        """What each row's own prior holds against each anchor, [n, anchors]."""
        if not rows.side.keys() & {"prior_mean", "prior_std"}:
            return 0.0
        return self.row_prior(rows).squares(anchors[:, None]).T

    def sample(self, count: int, generator: Generator) -> Tensor:
        """New rows. With priors by row, each takes that of a random training row."""
        if self.mixture is not None:
            return self.mixture.sample(count, generator)
        X, q = normal_like(self.origin.double(), (count, self.n_axes), generator), self.q().detach()
        log_t = X.square().sum(-1, keepdim=True).log()
        if self.row_prior(Rows(X)).q is not None:
            X = X * radial.push_factor(log_t, q, radial.log_variance(self.n_axes, q))
        side = self.side(torch.randint(self.n_rows, (count,), generator=generator, device=X.device))
        return X * side.get("prior_std", 1) + side.get("prior_mean", 0)

    def start(self, coordinates: Tensor, spread: float, rows: Rows) -> tuple[Tensor, Tensor]:
        """``local`` and lengthscales from coordinates [n, up to Q] in any units, widest first.

        Axes that the coordinates lack start switched off; the others have the deviation ``spread``.
        """
        loc, log_scale, lengthscale = standardised(coordinates.to(self.origin), self.n_axes, spread)
        mean, std = (part[:, : self.n_axes] for part in self.moments(rows))
        if not mean.any() and torch.allclose(std, torch.ones_like(std)):
            return torch.cat([loc, log_scale], -1), lengthscale
        offset, share = _beside_the_prior(loc / lengthscale, mean)
        loc, log_scale = mean + std * offset, log_scale + std.log()
        width = (loc.var(0, correction=0) + log_scale.exp().mean(0) ** 2).sqrt()
        return torch.cat([loc, log_scale], -1), width / share.clamp(min=1e-3)


def standardised(points: Tensor, n_axes: int, spread: float) -> tuple[Tensor, Tensor, Tensor]:
    """Means of unit variance, log deviations, and the lengthscales that keep the points' shape."""
    loc = nn.functional.pad(points - points.mean(0), (0, n_axes - points.size(1)))
    width = loc.square().mean(0).sqrt()
    share = width / width.max().clamp(min=1e-30)
    live = share > 1e-5
    log_scale = torch.where(live, math.log(spread), 0).to(loc).expand_as(loc)
    return torch.where(live, loc / width, 0), log_scale, 1 / share.clamp(min=1e-3)


def _beside_the_prior(points: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
    """An axis whose prior mean varies starts at that mean, and the others at what it leaves."""
    informed = mean.amax(0) > mean.amin(0)
    known = (mean - mean.mean(0))[:, informed]
    left, sizes, _ = torch.linalg.svd(points - known @ (torch.linalg.pinv(known) @ points), False)
    free = torch.nonzero(~informed).flatten()[: len(sizes)]
    offset, share = torch.zeros_like(points), informed.to(points.dtype)
    share[free] = sizes[: len(free)] / math.sqrt(len(points))
    offset[:, free] = left[:, : len(free)] * math.sqrt(len(points)) * (share[free] > 1e-5)
    return offset, share
