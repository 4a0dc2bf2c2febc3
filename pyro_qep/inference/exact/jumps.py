"""A move between NUTS steps that lets one row at a time jump across the latent space.

A row often fits in two distant places, and a trajectory rarely crosses from one to the other.
Here each row's place is resampled, by importance weights, among itself and fresh candidates.
That leaves the posterior invariant.
"""

import numpy as np

from .covariances import Array
from .target import DensePosterior

_CANDIDATES = 128


def jump(target: DensePosterior, generator: np.random.Generator, state: Array) -> Array:
    point, Y = target.point(state), target.Y
    X, inverse = point.X, np.linalg.inv(point.covariance)
    places = target.places(generator.standard_normal((len(X), _CANDIDATES, X.shape[1])))
    places[:, 0] = X
    gumbel = -np.log(generator.standard_exponential(places.shape[:2]))
    for row, scaled in enumerate(places * point.shrink):
        own = inverse[row]
        others = inverse - own[:, None] * (own / own[row])  # The inverse without this row.
        cross, prior = target.kernel.cross(scaled, X * point.shrink, point.log_variance)
        gain = cross.dot(others)
        variance, misfit = prior + point.noise[row] - np.vecdot(gain, cross), Y[row] - gain.dot(Y)
        r = np.vecdot(misfit, misfit) / variance + np.vdot(others.dot(Y), Y)
        weight = target.radial_term(r)[0] - Y.shape[1] / 2 * np.log(variance)
        weight += target.place_weights(places[row], X) + gumbel[row]
        best = np.fmax(weight, -np.inf).argmax()  # NaN loses.
        X[row], direction = places[row, best], gain[best]
        direction[row] = -1
        inverse = others + direction[:, None] * (direction / variance[best])
    return np.concatenate([target.pull(X).ravel(), state[X.size :]])
