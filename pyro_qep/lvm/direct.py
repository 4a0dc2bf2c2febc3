"""The pair's bound without Pyro's handlers and distribution objects.

The training loop calls this for speed. For the same draw it gives the value and the gradients
of ``Trace_ELBO`` on the pair, and a test holds it to that.
"""

import torch
from torch import Tensor

from ..distributions import radial
from .guide import QEPLVMGuide
from .inducing import InducingPosterior, Reduce, alone
from .model import QEPLVMModel
from .rows import Rows


def draw_latents(guide: QEPLVMGuide, local: Tensor, normal: Tensor) -> tuple[Tensor, Tensor]:
    """X from standard normal draws [n, Q], and the guide's total log density there."""
    loc, log_scale = local.chunk(2, -1)
    t, size = _radii(guide.model, normal)
    if guide.q.gaussian:
        log_density = -(t.sum() + normal.numel() * radial.LOG_2PI) / 2
    else:
        q, log_t = guide.q(), t.log()
        stretch = radial.log_variance(size, q)
        normal = normal * radial.push_factor(log_t, q, stretch).to(normal.dtype)
        log_density = radial.log_density(log_t * (2 / q) - stretch, size, q, stretch).sum()
    return torch.addcmul(loc, log_scale.exp(), normal), log_density - log_scale.sum()


def _radii(model: QEPLVMModel, white: Tensor) -> tuple[Tensor, int]:
    """Squared radii of the latent events, and the size of one."""
    if model.coupling == "joint":
        return white.double().square().sum(), white.numel()
    return (white * white).sum(-1, keepdim=True).double().clamp(min=1e-30), white.size(-1)


def whiten(X: Tensor, rows: Rows) -> Tensor:
    """X in standard deviations from each row's prior mean."""
    X = X if rows.prior_mean is None else X - rows.prior_mean
    return X if rows.prior_std is None else X / rows.prior_std


def _log_prior(model: QEPLVMModel, X: Tensor, rows: Rows) -> Tensor:
    r, size = _radii(model, whiten(X, rows))
    if model.latent_q.gaussian:
        total = -(r.sum() + X.numel() * radial.LOG_2PI) / 2
    else:
        q = model.latent_q()
        total = radial.log_density(r.log(), size, q, radial.log_variance(size, q)).sum()
    return total if rows.prior_std is None else total - rows.prior_std.log().sum()


def _joint_bound(model: QEPLVMModel, a: Tensor, prior: Tensor, rows: Rows) -> Tensor:
    """Woodbury's identity on K = a a^T + sigma^2 I, which touches Y in one product."""
    (n_rows, n_columns), noise, q = rows.values.shape, model.noise.variance(), model.noise.q()
    unexplained = (prior - a.square().sum(-1)).clamp(min=0).double().sum() / noise
    a, values = a.double(), rows.values.double()  # r is a small difference of large sums.
    gram = a.T @ a
    eye = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    tril, info = torch.linalg.cholesky_ex(gram / noise + eye)
    explained = torch.linalg.solve_triangular(tril, a.T @ values, upper=False)
    r = (torch.linalg.vector_norm(values).square() - explained.square().sum() / noise) / noise
    size = n_rows * n_columns
    density = radial.log_density(r.log(), size, q, radial.log_variance(size, q))
    log_det = n_rows * noise.log() + 2 * tril.diagonal().log().sum()
    return (density - n_columns / 2 * (log_det + unexplained)).masked_fill(info != 0, torch.nan)


def bound_terms(
    guide: QEPLVMGuide,
    local: Tensor,
    normal: Tensor,
    rows: Rows,
    scale: float = 1.0,
    rate: float = 1.0,
    reduce: Reduce = alone,
) -> tuple[Tensor, Tensor, InducingPosterior]:
    """The rows' part of the bound, the part they share, and the inducing guide that was used.

    The bound is ``scale`` times the first plus the second.
    """
    model = guide.model
    X, log_guide = draw_latents(guide, local, normal)
    latent = _log_prior(model, X, rows) - log_guide
    a, prior = model.decoder.features(X, rows.covariates)
    if model.coupling == "joint":
        total = latent + _joint_bound(model, a, prior, rows)
        return total, total.new_zeros(()), model.decoder.posterior
    posterior = model.improved_posterior(a, prior, rows, scale, rate, reduce)
    data = model.noise.log_bound(model.squares(a, prior, posterior, rows), rows).sum()
    return latent + data, -posterior.divergence(), posterior
