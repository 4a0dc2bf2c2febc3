"""The exact posterior under each coupling that has one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...distributions import radial
from ...distributions.mixture import ScaleMixture
from .covariances import Array
from .jumps import jump
from .target import DensePosterior, Point


class JointPosterior(DensePosterior):
    """One radius for all of X, and one for all of Y."""

    shared = (-2, -1)
    jump = jump

    def radial_term(self, r: Any) -> tuple[Any, Any]:
        arguments = np.log(r), self.size, self.q, self.stretch
        return radial.log_density(*arguments), radial.weight(*arguments)

    def places(self, normal: Array) -> Array:
        return normal

    def place_weights(self, places: Array, X: Array) -> Any:
        squares = np.vecdot(places, places)
        log_r = np.log(squares + max(np.vdot(X, X) - squares[0], 0))
        return radial.log_density(log_r, X.size, self.latent_q, self.latent_stretch) + squares / 2

    def predictions(
        self, point: Point, inverse: Array, fitted: Array, generator: np.random.Generator
    ) -> dict[str, Array]:
        return {"Y": np.linalg.cholesky(point.covariance) @ self.noise_draw(generator)}


class RowwisePosterior(DensePosterior):
    """One radius a row. For q < 2 a row's noise is Gaussian given three more numbers."""

    shared = (-1,)
    jump = jump

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.mixture = ScaleMixture(self.size, self.q) if self.q < 2 - 1e-6 else None
        self.n_extra = 3 * len(self.Y) if self.mixture else 0

    def precisions(self, extra: Array) -> tuple[Any, float, Callable[[Array], Array]]:
        if self.mixture is None:
            return super().precisions(extra)
        log_precision, log_density, back = self.mixture(extra.reshape(3, -1))
        return log_precision, log_density.sum(), back

    def radial_term(self, r: Any) -> tuple[Any, Any]:
        return -r / 2, 1.0

    def places(self, normal: Array) -> Array:
        return self.push(normal)

    def place_weights(self, places: Array, X: Array) -> Any:
        return 0.0

    def predictions(
        self, point: Point, inverse: Array, fitted: Array, generator: np.random.Generator
    ) -> dict[str, Array]:
        noise = point.noise
        values, vectors = np.linalg.eigh(np.diag(noise) - noise[:, None] * inverse * noise)
        F = fitted + vectors * np.sqrt(values.clip(0)) @ generator.standard_normal(fitted.shape)
        replicate = F + self.noise_draw(generator) * np.exp(point.logs[0] / 2)
        return {"Y": replicate}


#: By the coupling's name. Each takes ``(Y, n_axes, q, latent_q, kernel)``.
POSTERIORS: dict[str, type[DensePosterior]] = {"joint": JointPosterior, "row": RowwisePosterior}
