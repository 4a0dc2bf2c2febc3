"""The exact posterior that the sparse model approximates, in coordinates that suit NUTS.

X is the radial image of standard normal coordinates z, so the prior has no spike. The function is
integrated out, which leaves Y the scale matrix I_D (x) (K + diag(noise)). No bound is involved.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.linalg.lapack import dpotrf, dtrtri
from torch import Tensor, nn

from ...distributions import radial
from .covariances import Array, Pullback, covariance_of

#: Mean and standard deviation of the normal priors on the hyperparameters' logarithms.
HYPERPRIORS = {"noise": (-2.3, 1.0), "variance": (0.0, 1.0), "lengthscale": (0.5, 0.5)}


class Point(NamedTuple):
    X: Array  # [N, Q]
    log_variance: float
    shrink: Array  # one over the lengthscales, [Q]
    logs: Array  # of the noise variance, the kernel variance and the Q lengthscales
    noise: Array  # each row's variance given its precision, [N]
    covariance: Array  # [N, N]
    gram: Array  # the same without the noise


def log_variance(size: int, q: float) -> float:
    return float(radial.log_variance(size, torch.tensor(q, dtype=torch.float64)))


class DensePosterior(ABC):
    """A state is one vector: z, the standardised hyperparameters, and what the coupling adds.

    A subclass says which cells share a radius, in X and in Y.
    """

    #: The axes of X along which one radius is shared.
    shared: tuple[int, ...]
    n_extra = 0

    def __init__(
        self, Y: Tensor, n_axes: int, q: float, latent_q: float, kernel: nn.Module
    ) -> None:
        self.Y, self.q, self.latent_q = Y.double().cpu().numpy(), float(q), float(latent_q)
        self.kernel, self.shape = covariance_of(kernel), (len(Y), n_axes)
        names = ["noise", "variance", *["lengthscale"] * n_axes][: None if self.kernel.free else 1]
        self.prior_mean, self.prior_std = np.array([HYPERPRIORS[name] for name in names]).T.copy()
        self.n_latent, self.n_normal = len(Y) * n_axes, len(Y) * n_axes + len(names)
        self.latent_size, self.size = (self._sharing(s) for s in (self.shape, self.Y.shape))
        self.latent_stretch = log_variance(self.latent_size, latent_q)
        self.stretch = log_variance(self.size, q)

    def _sharing(self, shape: tuple[int, ...]) -> int:
        return int(np.prod([shape[axis] for axis in self.shared]))

    @abstractmethod
    def radial_term(self, r: Any) -> tuple[Any, Any]:
        """log p(Y) less its determinant, at r = tr(Y^T C^-1 Y); and -2 times its derivative."""

    @abstractmethod
    def places(self, normal: Array) -> Array:
        """Standard normal draws [..., Q] as proposals for single rows of X."""

    @abstractmethod
    def place_weights(self, places: Array, X: Array) -> Any:
        """Log prior over proposal density of one row's ``places``, of which X has the first."""

    @abstractmethod
    def predictions(
        self, point: Point, inverse: Array, fitted: Array, generator: np.random.Generator
    ) -> dict[str, Array]:
        """A replicate ``"Y"``."""

    @abstractmethod
    def jump(self, generator: np.random.Generator, state: Array) -> Array:
        """Let rows jump across the latent space, leaving the posterior invariant."""

    def precisions(self, extra: Array) -> tuple[Any, float, Callable[[Array], Array]]:
        """The rows' log precisions, the log density of ``extra``, and the way back to it."""
        return np.zeros(len(self.Y)), 0.0, lambda slope: extra

    def dot(self, a: Array, b: Array) -> Array:
        return np.add.reduce(a * b, self.shared, keepdims=True)

    def push(self, z: Array) -> Array:
        return z * radial.push_factor(np.log(self.dot(z, z)), self.latent_q, self.latent_stretch)

    def pull(self, X: Array) -> Array:
        log_r = np.log(self.dot(X, X))
        return X * np.exp(((log_r + self.latent_stretch) * self.latent_q / 2 - log_r) / 2)

    def _point(self, X: Array, state: Array, log_precision: Array) -> tuple[Point, Pullback]:
        logs = self.prior_mean + self.prior_std * state[self.n_latent : self.n_normal]
        log_v, shrink = (logs[1], np.exp(-logs[2:])) if self.kernel.free else (0.0, np.ones(1))
        gram, back = self.kernel.gram(X * shrink, log_v)
        noise, covariance = np.exp(logs[0] - log_precision), gram.copy()
        covariance.ravel()[:: len(X) + 1] += noise
        return Point(X, log_v, shrink, logs, noise, covariance, gram), back

    def point(self, state: Array) -> Point:
        X = self.push(state[: self.n_latent].reshape(self.shape))
        return self._point(X, state, self.precisions(state[self.n_normal :])[0])[0]

    def evidence(self, point: Point, state: Array) -> tuple[float, Array, Array, Array]:
        """log p(Y), and its gradients in the kernel matrix, each row's noise and any gaps."""
        tril, failed = dpotrf(point.covariance, lower=True)
        if failed:
            raise np.linalg.LinAlgError
        whitener, n_columns = dtrtri(tril, lower=True)[0], self.Y.shape[1]
        inverse = whitener.T.dot(whitener)
        solved = inverse.dot(self.Y)
        term, weight = self.radial_term(np.vdot(solved, self.Y))
        slope = solved.dot(solved.T) * (weight / 2) - inverse * (n_columns / 2)
        return term - n_columns * np.log(tril.diagonal()).sum(), slope, slope.diagonal(), state[:0]

    def log_density(self, state: Array) -> tuple[float, Array]:
        """Up to a constant, and its gradient. NaN where the covariance is singular."""
        z, normal = state[: self.n_latent].reshape(self.shape), state[: self.n_normal]
        t = self.dot(z, z)
        factor = radial.push_factor(np.log(t), self.latent_q, self.latent_stretch)
        log_precision, value, extra_back = self.precisions(state[self.n_normal :])
        point, kernel_back = self._point(z * factor, state, log_precision)
        try:
            evidence, d_gram, d_noise, d_gaps = self.evidence(point, state)
        except np.linalg.LinAlgError:
            return np.nan, state
        value += evidence - normal.dot(normal) / 2

        # Backwards: each d_ is the derivative of the value in what follows it.
        d_scaled, d_log_variance = kernel_back(d_gram)
        d_X, d_log_noise = d_scaled * point.shrink, d_noise * point.noise
        d_z = factor * (d_X + z * (self.dot(z, d_X) * ((2 / self.latent_q - 1) / t)))
        d_logs = [d_log_noise.sum(), d_log_variance, *-np.vecdot(d_X.T, point.X.T)]
        d_hyper = self.prior_std * d_logs[: len(point.logs)]
        gradient = np.concatenate([d_z.ravel(), d_hyper, extra_back(-d_log_noise), d_gaps])
        gradient[: self.n_normal] -= normal
        return float(value), gradient

    def _fitted_logs(self, noise: float) -> Array:
        kernel: Any = self.kernel.kernel
        own = [kernel.log_variance, kernel.log_lengthscale] if self.kernel.free else []
        return np.hstack([np.log(noise), *(part.detach().double().cpu().numpy() for part in own)])

    def hold(self, noise: float) -> None:
        """Keep the kernel as it is, and centre the noise's prior on this variance."""
        self.prior_mean = self._fitted_logs(noise)
        self.prior_std[1:] = 0

    def start(
        self, loc: Array, scale: Array, noise: float, generator: np.random.Generator
    ) -> Array:
        """A state drawn around a fit: the latents' moments, its noise variance and the kernel."""
        offsets = self._fitted_logs(noise) - self.prior_mean
        hyper = (offsets / self.prior_std.clip(min=1e-9)).clip(-2, 2)
        rest = generator.normal(np.pad(hyper, (0, self.n_extra)), 0.3)
        return np.concatenate([self.pull(generator.normal(loc, scale)).ravel(), rest])

    def noise_draw(self, generator: np.random.Generator) -> Array:
        """Unit-scaled q-exponential noise, [N, D]."""
        normal = generator.standard_normal(self.Y.shape)
        return normal * radial.push_factor(np.log(self.dot(normal, normal)), self.q, self.stretch)

    def values(self, point: Point) -> dict[str, Array]:
        """What is sampled. ``"X"`` is over the lengthscales, if the kernel is a built-in one."""
        values = np.exp(point.logs)
        found = {"X": point.X * point.shrink, "noise": values[0]}
        if self.prior_std[1:].any():
            found |= {"variance": values[1], "lengthscale": np.sort(values[2:])}
        return found

    def describe(self, state: Array, generator: np.random.Generator) -> dict[str, Array]:
        """What one state says of the table."""
        point = self.point(state)
        inverse = np.linalg.inv(point.covariance)
        fitted = self.Y - point.noise[:, None] * (inverse @ self.Y)
        found = self.values(point) | {"fitted": fitted}
        return found | self.predictions(point, inverse, fitted, generator)
