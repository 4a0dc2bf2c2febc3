"""The q-exponential law of an increment, as a mixture of Gaussians that differ in their variance.

For q <= 2 it is one exactly. So its product with any Gaussian has moments in closed form, for a
vector as for a number, and only the one variance is integrated numerically.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import gammaln, loggamma, ndtr

from .field import Moments, Sites

# Cells of (q/2) log(variance), whose law has about the same width at any q.
_CELLS, _CELL = np.linspace(-60, 20, 8192, endpoint=False, retstep=True)
_CHUNK = 2**15  # Terms that are worked on at once, so that they stay in the processor's cache.


@lru_cache(maxsize=4)
def _masses(q: float, size: int, power: float) -> np.ndarray:
    """The probability of each cell at scale 1, from its characteristic function.

    The squared radius is the variance times a chi-squared, and is also a power of a gamma variable.
    """
    if q == 2:
        return np.eye(1, len(_CELLS), round((-math.log(power) - _CELLS[0]) / _CELL))[0]
    shape, t = (power * (q / 2 - 1) + 1) * size / q, 2 * np.pi * np.fft.rfftfreq(len(_CELLS), _CELL)
    radius = loggamma(shape + 1j * t) - gammaln(shape) + 1j * t * math.log(2 / power)
    normal = loggamma((size + 1j * t * q) / 2) - gammaln(size / 2) + 0.5j * t * q * math.log(2)
    blur = (2.5 * _CELL * t) ** 2 / 2  # Without it, the sharp law near q = 2 rings.
    masses = np.fft.irfft(np.exp(radius - normal - blur - 1j * t * _CELLS[0]).conj())
    return np.where(masses > 1e-15, masses, 0)


@dataclass(frozen=True)
class Increments:
    """The density qED(0, scale^2 I) over ``size`` axes, raised to ``power`` and normalised.

    :param largest: components with a variance far above this are left out. The data rule them out,
        and at a small q they would make the spread in a gap astronomical.
    """

    q: float
    log_scale: float
    largest: float
    size: int = 1
    power: float = 1.0

    def _log_variances(self) -> np.ndarray:
        return 2 * (_CELLS / self.q + self.log_scale)

    def _cuts(self, cavities: Sites) -> np.ndarray:
        """Each component's first cell. One stands for all that the cavities cannot tell from 0."""
        spacing = min(1, 0.5 / self.q) / math.sqrt(self.size)  # In the log of the variance.
        smallest = 0.1 / (cavities.precision.max() + 1 / self.largest)
        ends = np.arange(math.log(10 * self.largest), math.log(smallest), -spacing)
        return np.unique([0, *self._log_variances()[:-1].searchsorted(ends)])

    def _mixture(self, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The components' weights and variances."""
        variances = np.exp(self._log_variances().clip(-200, 200))
        masses = _masses(self.q, self.size, self.power) / (1 + (variances / self.largest) ** 2)
        weights, moments = np.add.reduceat([masses, masses * variances], cuts, axis=1)
        used = weights > 0
        return weights[used], moments[used] / weights[used]

    def _tilted(self, cavities: Sites, cuts: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """The law times each cavity, for a chunk of n increments at a time: the log of its
        integral [n], its components' shares [k, n], and their means and variances [k, n, axes].
        """
        weights, priors = (values[:, None, None] for values in self._mixture(cuts))
        step = 1 + _CHUNK // (self.size * len(weights))
        for start in range(0, len(cavities.shift), step):
            shift = cavities.shift[start : start + step]
            variances = 1 / (cavities.precision[start : start + step] + 1 / priors)
            means = shift * variances
            terms = (shift * means + np.log(variances / priors)).sum(2) / 2 + np.log(
                weights[..., 0]
            )
            top = terms.max(0)
            shares = np.exp(np.maximum(terms - top, -100))
            total = shares.sum(0)
            yield top + np.log(total), shares / total, means, variances

    def evidence(self, cavities: Sites, like: "Increments") -> np.ndarray:
        """The log integrals, cut into components ``like`` another law's, so that they compare."""
        return np.concatenate([found[0] for found in self._tilted(cavities, like._cuts(cavities))])

    def moments(self, cavities: Sites) -> tuple[np.ndarray, Moments]:
        """The ``evidence``, and the mean and variance of the law times each cavity."""
        found = []
        for total, shares, means, variances in self._tilted(cavities, self._cuts(cavities)):
            mean = np.einsum("kn,kna->na", shares, means)
            variance = np.einsum("kn,kna->na", shares, variances + (means - mean) ** 2)
            found.append((total, mean, variance))
        total, mean, variance = map(np.concatenate, zip(*found, strict=True))
        return total, Moments(mean, variance)

    def beyond(self, cavities: Sites, limits: np.ndarray) -> np.ndarray:
        """The probability that some axis of each increment is larger than its limit, [n, axes]."""
        found = []
        for _, shares, means, variances in self._tilted(cavities, self._cuts(cavities)):
            own, limits = np.split(limits, [shares.shape[1]])
            high, low = (ndtr((end - means) / np.sqrt(variances)) for end in (own, -own))
            found.append((shares * (1 - (high - low).prod(2))).sum(0))
        return np.concatenate(found).clip(0, 1)
