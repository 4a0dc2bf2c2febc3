"""The exact posterior that the sparse model approximates, in coordinates that suit NUTS.

X is the radial image of standard normal coordinates, so the prior has no spike. The function is
integrated out: the joint coupling is defined that way, and under the row coupling each row's
noise is written as a Gaussian with a random precision. No bound is involved.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..distributions import radial
from ..distributions.mixture import ScaleMixture
from ..kernels import ARDKernel, gram
from .guide import QEPLVMGuide

#: Mean and standard deviation of the normal priors on the hyperparameters' logarithms.
HYPERPRIORS = {"noise": (-2.3, 1.0), "variance": (0.0, 1.0), "lengthscale": (0.5, 0.5)}


class Point(NamedTuple):
    scaled: Tensor  # X over the lengthscales, [N, Q]
    logs: Tensor  # of the noise variance, the kernel variance and the Q lengthscales
    gram: Tensor  # [N, N]
    noise: Tensor  # each row's variance given its precision, [N] or one number
    log_prior: Tensor


class DensePosterior:
    """A state is one vector: Q coordinates a row, the hyperparameters, and 3 numbers a row.

    The last are there for the row coupling with q < 2. A kernel of the user's own is held fixed.
    """

    def __init__(
        self, Y: Tensor, n_axes: int, q: float, latent_q: float, coupling: str, kernel: nn.Module
    ) -> None:
        self.Y, self.n_axes, self.kernel, self.joint = (
            Y.double(),
            n_axes,
            kernel,
            coupling == "joint",
        )
        self.q, self.latent_q = (torch.tensor(x, dtype=torch.float64) for x in (q, latent_q))
        self.latent_stretch = radial.log_variance(
            n_axes * (len(Y) if self.joint else 1), self.latent_q
        )
        self.stretch = radial.log_variance(Y.numel(), self.q)
        self.mixture = None if self.joint or q > 2 - 1e-6 else ScaleMixture(Y.size(1), q)
        self.built_in = kernel if isinstance(kernel, ARDKernel) else None
        names = ["noise", "variance", *["lengthscale"] * n_axes]
        names = names if isinstance(kernel, ARDKernel) else names[:1]
        self.prior_mean, self.prior_std = self.Y.new_tensor([HYPERPRIORS[n] for n in names]).T
        self.sizes = [len(Y) * n_axes, len(names), 3 * len(Y) if self.mixture else 0]

    def _log_squares(self, X: Tensor) -> Tensor:
        return (X.square().sum() if self.joint else X.square().sum(-1, keepdim=True)).log()

    def push(self, z: Tensor) -> Tensor:
        return z * radial.push_factor(self._log_squares(z), self.latent_q, self.latent_stretch)

    def pull(self, X: Tensor) -> Tensor:
        log_r = self._log_squares(X)
        return X * (((log_r + self.latent_stretch) * self.latent_q / 2 - log_r) / 2).exp()

    def latents(self, state: Tensor) -> Tensor:
        return self.push(state[: self.sizes[0]].view(-1, self.n_axes))

    def point(self, state: Tensor) -> Point:
        z, hyper, free = state.split(self.sizes)
        normal = state[: self.sizes[0] + self.sizes[1]]
        log_prior, logs = normal.dot(normal) * -0.5, self.prior_mean + self.prior_std * hyper
        X = self.push(z.view(-1, self.n_axes))
        if self.built_in is not None:
            X = X * (-logs[2:]).exp()
            matrix = self.built_in.of_scaled(X, X, logs[1])
        else:
            matrix = gram(self.kernel, X)
        log_noise = logs[0]
        if self.mixture:
            log_precision, log_density = self.mixture(free.view(-1, 3))
            log_noise, log_prior = log_noise - log_precision, log_prior + log_density.sum()
        return Point(X, logs, matrix, log_noise.exp(), log_prior)

    def covariance(self, point: Point) -> Tensor:
        return point.gram + point.noise.expand(len(self.Y)).diag()

    def log_density(self, state: Tensor) -> Tensor:
        """Up to a constant, with its gradient. NaN where the covariance is singular."""
        point = self.point(state)
        covariance, (n_rows, n_columns) = self.covariance(point), self.Y.shape
        with torch.no_grad():  # The gradient in the covariance is known, and saves a third.
            tril, info = torch.linalg.cholesky_ex(covariance)
            if info:
                tril = torch.full_like(tril, math.nan)
            inverse = torch.cholesky_inverse(tril)
            solved = inverse @ self.Y
            r, size = float((solved * self.Y).sum()), n_rows * n_columns
            value, weight = -r / 2, 1.0
            if self.joint and 0 < r < math.inf:
                arguments = self.q.new_tensor(math.log(r)), size, self.q, self.stretch
                value, weight = (
                    float(radial.log_density(*arguments)),
                    float(radial.weight(*arguments)),
                )
            value -= n_columns * float(tril.diagonal().log().sum())
            slope = torch.addmm(inverse, solved, solved.T, beta=-n_columns / 2, alpha=weight / 2)
        linear = (slope * covariance).sum()
        return point.log_prior + linear + (value - linear.item())

    @torch.no_grad()
    def start(self, guide: QEPLVMGuide) -> Tensor:
        """A state drawn around an SVI fit, with torch's generator."""
        X = (guide.loc + guide.log_scale.exp() * torch.randn_like(guide.loc)).double().cpu()
        logs = [guide.model.noise.variance().log()[None]]
        if self.built_in is not None:
            logs += [self.built_in.log_variance[None], self.built_in.log_lengthscale]
        hyper = ((torch.cat(logs).cpu() - self.prior_mean) / self.prior_std).clamp(-2, 2)
        rest = torch.cat([hyper, hyper.new_zeros(self.sizes[2])])
        return torch.cat([self.pull(X).flatten(), rest + 0.3 * torch.randn_like(rest)])

    @torch.no_grad()
    def describe(self, state: Tensor) -> dict[str, Tensor]:
        """What one state says of the table. ``"Y"`` is a replicate, from torch's generator."""
        point, Y = self.point(state), self.Y
        covariance, noise = self.covariance(point), point.noise.expand(len(Y))[:, None]
        inverse = torch.linalg.inv(covariance)
        solved = inverse @ Y
        found = {"X": point.scaled, "noise": point.logs[0].exp(), "fitted": Y - noise * solved}
        if self.built_in is not None:
            found |= {
                "variance": point.logs[1].exp(),
                "lengthscale": point.logs[2:].exp().sort()[0],
            }
        normal = torch.randn_like(Y)
        if self.joint:
            push = radial.push_factor(normal.square().sum().log(), self.q, self.stretch)
            return found | {"Y": torch.linalg.cholesky(covariance) @ normal * push}
        values, vectors = torch.linalg.eigh(noise[:, 0].diag() - noise * inverse * noise.T)
        F = found["fitted"] + vectors * values.clamp(min=0).sqrt() @ torch.randn_like(Y)
        log_t, stretch = normal.square().sum(-1, True).log(), radial.log_variance(Y.size(1), self.q)
        found["Y"] = F + normal * radial.push_factor(log_t, self.q, stretch) * found["noise"].sqrt()
        own = inverse.diagonal()[:, None]  # Each row given all the others is Gaussian.
        found["log_likelihood"] = (own.log() - radial.LOG_2PI - solved.square() / own).sum(-1) / 2
        return found
