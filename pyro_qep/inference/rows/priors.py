"""All that a model says of a new row's latents besides its layers: the built-in prior, or more."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.distributions import Distribution

from ...data.rows import Rows
from ...lvm import QEPLVMModel, Run, evaluate
from ...parts.draws import seeded
from ...parts.effects import APART
from ...parts.layer import BoundedRows
from ...parts.prior import RowPrior

PROBE = math.sqrt(3)  # standard deviations, as in three-point Gauss-Hermite quadrature
_FLATTEST = 1e-2  # the least precision of a prior that is flat or convex where a row lies
_CANDIDATES = 4096  # draws from the prior, at least, where a user's sites reweigh them
Runner = Callable[[Tensor, Rows], Run]


class StockPrior:
    """The built-in prior, which has closed forms."""

    def __init__(self, model: QEPLVMModel) -> None:
        self.model = model

    def own_information(self, run: Runner, X: Tensor, variance: Tensor, rows: Rows) -> list[Tensor]:
        """The curvature of a user's sites and prior, [n, Q, Q], if there are any."""
        return []

    def precision(self, run: Runner, X: Tensor, variance: Tensor, rows: Rows) -> Tensor:
        """[n, Q, Q]."""
        return self.model.latents.row_prior(rows).precision(X, variance).diag_embed()

    def stands_alone(self, rows: Rows) -> Tensor:
        """Which rows have the prior as their posterior, and so a probability of exactly 1."""
        return torch.as_tensor(rows.count, device=rows.values.device).expand(len(rows)) == 0

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        return self.model.latents.sample(count, generator)


class OwnPrior(StockPrior):
    """A user's prior, or sites that look at X."""

    def own_information(self, run: Runner, X: Tensor, variance: Tensor, rows: Rows) -> list[Tensor]:
        """By secants across the row's posterior."""
        steps = PROBE * variance.sqrt().T[:, :, None]
        offsets = steps * torch.eye(X.size(-1)).to(X)[:, None]
        with torch.enable_grad():
            around = torch.cat([X + offsets, X - offsets]).requires_grad_()
            found = run(around, rows)
            total = found.by_row(found.own + ([] if isinstance(found.prior, RowPrior) else ["X"]))
            total = (total + 0 * around.sum(-1)).sum()
            ahead, behind = torch.autograd.grad(total, around)[0].chunk(2)
        matrix = ((behind - ahead) / (2 * steps)).transpose(0, 1).nan_to_num(0, 0, 0)
        values, vectors = torch.linalg.eigh((matrix + matrix.mT) / 2)
        return [vectors * values.clamp(min=_FLATTEST)[:, None] @ vectors.mT]

    def precision(self, run: Runner, X: Tensor, variance: Tensor, rows: Rows) -> Tensor:
        prior = run(X, rows).prior
        (own,) = self.own_information(run, X, variance, rows)
        if isinstance(prior, RowPrior):
            return own + prior.precision(X, variance).diag_embed()
        return own

    def stands_alone(self, rows: Rows) -> Tensor:
        return torch.zeros(len(rows), dtype=torch.bool, device=rows.values.device)

    @torch.no_grad()
    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """The prior's draws, resampled by the user's sites."""
        model = self.model
        like = model.origin.double()
        size = max(2 * count, _CANDIDATES)

        def drawn(law: Distribution) -> Tensor:
            law = law if isinstance(law, BoundedRows) else law.expand(torch.Size([size]))
            return law.sample().to(like)

        with seeded(generator, like.device):
            side = model.latents.side(torch.randint(model.n_rows, (size,), device=like.device))
            rows = Rows.unknown(like, size, model.n_columns, side)
            run = evaluate(model, like.new_zeros(size, 0), rows, APART, fill=drawn)
            logs = run.by_row(run.own)
            if not isinstance(logs, Tensor):
                return run.latents["X"][:count]
            return run.latents["X"][torch.multinomial(logs.softmax(0), count, replacement=True)]


def prior_of(model: QEPLVMModel) -> StockPrior:
    return (StockPrior if model.stock else OwnPrior)(model)
