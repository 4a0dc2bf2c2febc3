"""The exact posterior under the row coupling with noise that differs between columns, and gaps.

Where the noise is white, column j has the covariance gain_j K + diag(noise). A row's precision has
the law of a q-ED over its observed cells. Given that, its gaps are Gaussian, and are sampled too.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn

from ...distributions.mixture import ScaleMixture
from .couplings import RowwisePosterior
from .covariances import Array
from .target import Point

_CANDIDATES = 32
_JUMPING_CELLS = 400


class ColumnPosterior(RowwisePosterior):
    """The state ends with the gaps' values.

    :param Y: with NaN in the gaps.
    :param whitener: [D, D], such that the noise of ``Y @ whitener`` is white.
    :param fills: like Y, where the gaps start.
    """

    def __init__(
        self,
        Y: Tensor,
        n_axes: int,
        q: float,
        latent_q: float,
        kernel: nn.Module,
        whitener: Array,
        gain: Array,
        fills: Array,
    ) -> None:
        super().__init__(Y, n_axes, q, latent_q, kernel)
        self.gaps = np.isnan(self.Y)
        self.whitener = whitener
        self.colour = np.linalg.inv(whitener)
        self.gain = gain
        self.fills = fills[self.gaps]
        if self.mixture is not None:
            self.mixture = ScaleMixture((~self.gaps).sum(1).clip(min=1), self.q)
        self.n_mixing = self.n_extra
        self.n_extra += len(self.fills)

    def precisions(self, extra: Array) -> tuple[Any, float, Callable[[Array], Array]]:
        return super().precisions(extra[: self.n_mixing])

    def white(self, state: Array) -> Array:
        Y = self.Y.copy()
        Y[self.gaps] = state[self.n_normal + self.n_mixing :]
        return Y @ self.whitener

    def _spectra(self, point: Point) -> tuple[Array, Array]:
        """V [N, N] and s [N, D]: column j's covariance has the inverse V diag(s_j) V^T."""
        root = point.noise**-0.5
        values, vectors = np.linalg.eigh(point.gram * root * root[:, None])
        return vectors * root[:, None], 1 / (1 + values.clip(min=0)[:, None] * self.gain)

    def evidence(self, point: Point, state: Array) -> tuple[float, Array, Array, Array]:
        Y = self.white(state)
        vectors, shares = self._spectra(point)
        solved = vectors @ (shares * (vectors.T @ Y))
        log_det = Y.shape[1] * np.log(point.noise).sum() - np.log(shares).sum()
        d_gram = (solved * self.gain) @ solved.T - (vectors * (shares @ self.gain)) @ vectors.T
        d_noise = np.vecdot(solved, solved) - vectors**2 @ shares.sum(1)
        d_gaps = -(solved @ self.whitener.T)[self.gaps]
        return -(np.vdot(solved, Y) + log_det) / 2, d_gram / 2, d_noise / 2, d_gaps

    def start(self, *arguments: Any) -> Array:
        state = super().start(*arguments)
        state[self.n_normal + self.n_mixing :] = self.fills
        return state

    def jump(self, generator: np.random.Generator, state: Array) -> Array:
        """As for shared noise. Each column has its own inverse, so only some rows take a turn."""
        point = self.point(state)
        Y = self.white(state).T
        X = point.X
        vectors, shares = self._spectra(point)
        inverse = (vectors * shares.T[:, None]) @ vectors.T
        gain = self.gain[:, None]
        for row in generator.permutation(len(X))[: max(_JUMPING_CELLS // len(Y), 1)]:
            places = self.places(generator.standard_normal((_CANDIDATES, X.shape[1])))
            places[0] = X[row]
            own = inverse[:, row].copy()
            inverse -= own[:, :, None] * (own / own[:, [row]])[:, None]
            scaled = places * point.shrink
            cross, prior = self.kernel.cross(scaled, X * point.shrink, point.log_variance)
            pull = cross @ inverse * gain[..., None]
            variance = gain * (prior - np.vecdot(pull, cross)) + point.noise[row]
            misfit = Y[:, [row]] - np.vecdot(pull, Y[:, None])
            weight = generator.gumbel(size=_CANDIDATES)
            weight -= (misfit**2 / variance + np.log(variance)).sum(0) / 2
            best = np.fmax(weight, -np.inf).argmax()  # NaN loses.
            X[row] = places[best]
            direction = pull[:, best]
            direction[:, row] = -1
            inverse += direction[:, :, None] * (direction / variance[:, [best]])[:, None]
        return np.concatenate([self.pull(X).ravel(), state[X.size :]])

    def describe(self, state: Array, generator: np.random.Generator) -> dict[str, Array]:
        point = self.point(state)
        Y = self.white(state)
        vectors, shares = self._spectra(point)
        vectors_by_noise = vectors * point.noise[:, None]
        fitted = Y - vectors_by_noise @ (shares * (vectors.T @ Y))
        F = fitted + vectors_by_noise @ (np.sqrt(1 - shares) * generator.standard_normal(Y.shape))
        replicate = F + self.noise_draw(generator) * np.exp(point.logs[0] / 2)
        return self.values(point) | {"fitted": fitted @ self.colour, "Y": replicate @ self.colour}
