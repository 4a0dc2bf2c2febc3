"""The guide of the sparse QEP-LVM."""

import math

import torch
from torch import Tensor, nn

from ..kernels import ARDKernel
from ..parameters import announce
from .encoder import Encoder
from .model import LOWEST_LATENT_Q, QEPLVMModel
from .rows import Rows
from .shape import LEARN, Shape


class QEPLVMGuide(nn.Module):
    """A unit-scaled q-ED on X, with a mean and a standard deviation for each row and axis.

    Its q is the prior's if that is fixed, and a variational parameter if that is learned.

    :param Y: the table. If given, the pair starts from its principal components.
    :param encoder: compute each row's mean and deviations with a network, and store none.
    """

    model: QEPLVMModel

    def __init__(
        self, model: QEPLVMModel, Y: Tensor | None = None, *, encoder: bool = False
    ) -> None:
        super().__init__()
        vars(self)["model"] = model  # Not a submodule: the model announces its own parameters.
        prior_q = model.latent_q
        self.q = Shape(LEARN if prior_q.learned else float(prior_q()), LOWEST_LATENT_Q)
        self.encoder: Encoder | None = None
        if encoder:
            sizes = model.n_columns, model.n_covariates, model.n_components
            self.encoder = Encoder(*sizes, model.origin.dtype)
        else:
            self.loc = nn.Parameter(model.origin.new_zeros(model.n_rows, model.n_components))
            self.log_scale = nn.Parameter(torch.zeros_like(self.loc))
        self.to(model.origin.device)
        if Y is not None:
            covariates = Y.new_zeros(len(Y), model.n_covariates) if model.n_covariates else None
            rows = model.rows(Y, None, covariates)
            left, sizes_, _ = torch.linalg.svd(rows.values - rows.values.mean(0), False)
            self.start_at((left * sizes_)[:, : model.n_components], rows)

    def locals(self, rows: Rows, index: Tensor | slice | None = None) -> Tensor:
        """The rows' means, then the logs of their standard deviations: [n, 2Q]."""
        if self.encoder is not None:
            return self.encoder(rows)
        part = slice(None) if index is None else index
        return torch.cat([self.loc[part], self.log_scale[part]], -1)

    def typical_share(self) -> Tensor:
        """A row's typical squared distance from its mean, over its average one."""
        if self.model.coupling == "joint":
            return torch.ones_like(self.model.radius)
        return self.q.typical_share(self.model.n_components)

    def forward(
        self, Y: Tensor | None = None, index: Tensor | None = None, covariates: Tensor | None = None
    ) -> Tensor:
        announce("guide", self)
        if self.encoder is not None and Y is None:
            raise ValueError("an encoder guide needs the table Y")
        loc, log_scale = self.locals(self.model.rows(Y, index, covariates), index).chunk(2, -1)
        return self.model.latent_site(loc, log_scale.exp(), self.q(), index)[0]

    @torch.no_grad()
    def start_at(self, coordinates: Tensor, rows: Rows, spread: float = 0.2) -> None:
        """Start the pair from coordinates [n, up to Q] in any units, widest axis first.

        This sets the guide, the inducing inputs and a built-in kernel's lengthscales. Axes that
        the coordinates lack start switched off; the others have the deviation ``spread``.
        """
        model = self.model
        loc = model.origin.new_zeros(len(coordinates), model.n_components)
        loc[:, : coordinates.size(1)] = coordinates - coordinates.mean(0)
        width = loc.square().mean(0).sqrt()
        share = width / width.max().clamp(min=1e-30)
        live = share > 1e-5
        loc = torch.where(live, loc / width, 0)
        log_scale = torch.where(live, math.log(spread), 0).to(loc).expand_as(loc)
        if rows.prior_mean is not None or rows.prior_std is not None:
            loc, log_scale, share = _respect_prior(loc, log_scale, share, rows)
        lengthscale = 1 / share.clamp(min=1e-3)
        if rows.prior_mean is not None or rows.prior_std is not None:
            lengthscale = (
                lengthscale * (loc.var(0, correction=0) + log_scale.exp().mean(0) ** 2).sqrt()
            )
        if isinstance(model.decoder.kernel, ARDKernel):
            model.decoder.kernel.log_lengthscale.copy_(lengthscale.log())
        model.decoder.inducing.copy_(_spread_out(loc, lengthscale, model.decoder.inducing))
        self.assign(torch.cat([loc, log_scale], -1), rows)

    @torch.no_grad()
    def assign(self, values: Tensor, rows: Rows) -> None:
        """Set what ``locals`` returns: exactly, or for an encoder by least squares."""
        if self.encoder is None:
            self.loc.copy_(values[:, : self.model.n_components])
            self.log_scale.copy_(values[:, self.model.n_components :])
        else:
            self.encoder.regress(rows, values)


def _respect_prior(
    loc: Tensor, log_scale: Tensor, share: Tensor, rows: Rows
) -> tuple[Tensor, Tensor, Tensor]:
    """Start an axis whose prior mean varies at that mean, and the others at what it leaves."""
    mean = torch.zeros_like(loc) if rows.prior_mean is None else rows.prior_mean
    std = torch.ones_like(loc) if rows.prior_std is None else rows.prior_std
    informed = mean.amax(0) > mean.amin(0)
    n_free = int((~informed).sum())
    known = (mean - mean.mean(0))[:, informed]
    rest = loc * share
    rest = rest - known @ (torch.linalg.pinv(known) @ rest)
    left, sizes, _ = torch.linalg.svd(rest, full_matrices=False)
    n_used = min(n_free, len(sizes))
    free = torch.nonzero(~informed).flatten()[:n_used]
    offset, share = torch.zeros_like(loc), informed.to(loc.dtype)
    share[free] = sizes[:n_used] / math.sqrt(len(loc))
    offset[:, free] = left[:, :n_used] * math.sqrt(len(loc)) * (share[free] > 1e-5)
    return mean + std * offset, log_scale + std.log(), share


def _spread_out(loc: Tensor, lengthscale: Tensor, default: Tensor) -> Tensor:
    """Inducing inputs at centres of clusters of ``loc``, by a few Lloyd steps."""
    count = min(len(default), len(loc))
    points = (loc / lengthscale).double()
    centres = points[torch.linspace(0, len(points) - 1, count).long()]
    for _ in range(10):
        nearest = torch.cdist(points, centres).argmin(1)
        members = torch.bincount(nearest, minlength=count).unsqueeze(-1)
        sums = torch.zeros_like(centres).index_add_(0, nearest, points)
        centres = torch.where(members > 0, sums / members.clamp(min=1), centres)
    # The nudge separates centres that duplicate rows would put on top of one another.
    return torch.cat([centres * lengthscale + 0.01 * default[:count], default[count:]])
