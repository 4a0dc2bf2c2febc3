"""Expectation propagation over q-exponential increments, which learns their scale and q as it goes.

A Jensen bound would not do: it follows the density's spike, and returns the noisy data.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from .field import FieldPosterior, Sites
from .increments import Increments

LOWEST_Q = 0.05
_NUDGE = 0.01  # For derivatives by differences.
_STIFFEST = 1e-6  # A site's precision times its variance's rounding error: the cavity's error.
_POOLED = 4  # A cavity with this many times its own nodes' precision shares its news with others.
# On loops a cavity is mostly other sites, which lag behind the law. This much more curvature for
# each increment keeps the scale from swinging for ever.
_LAG = 0.04


@dataclass(frozen=True)
class Beliefs:
    """The increments' law, and the Gaussian site that stands in for it at each increment.

    :param centred: whether every site has a mean of 0, and matches the second moment alone.
    """

    law: Increments
    sites: Sites
    centred: bool

    @classmethod
    def start(cls, law: Increments, count: int, size: float, centred: bool = False) -> "Beliefs":
        """For ``count`` increments of about this ``size``. The law's own scale is ignored."""
        law = replace(law, log_scale=math.log(size / 2) - math.log(2 * law.size) / law.q)
        precision = np.full((count, law.size), law.power / size**2)
        return cls(law, Sites(precision, np.zeros_like(precision)), centred)

    def swept(self, posterior: FieldPosterior, damping: float, learn: int = 0) -> "Beliefs":
        """Update every site at once. With ``learn=1`` also the scale, and with 2 q as well."""
        own, cavities, law = posterior.increments, posterior.cavities, self.law
        evidence, tilted = law.moments(cavities)
        limits = 1 / law.largest, _STIFFEST / posterior.rounding
        free = own.moved(tilted, cavities, damping, *limits)
        # A site that would need a negative precision is left pushing with no stiffness. Where the
        # data cannot tell neighbours apart, many push at once and diverge. Centred ones cannot.
        pooled = cavities.precision * posterior.alone > _POOLED
        centred = self.centred | (pooled & (tilted.variance * cavities.precision > 1))
        square = own.square + damping * (tilted.square - own.square)
        total = (1 + np.sqrt(1 + 4 * cavities.shift**2 * square)) / (2 * square)
        precision = np.clip(total - cavities.precision, *limits)
        sites = Sites(np.where(centred, precision, free.precision), ~centred * free.shift)
        law = _improved(law, posterior, evidence, damping, learn) if learn else law
        return replace(self, law=law, sites=sites)

    def surplus(self, cavities: Sites) -> np.ndarray:
        """Each increment's log evidence under its law, less that under its centred site."""
        total = cavities.precision + self.sites.precision
        gaussian = (cavities.shift**2 / total + np.log(self.sites.precision / total)).sum(1) / 2
        return self.law.evidence(cavities, self.law) - gaussian


def _improved(
    law: Increments, posterior: FieldPosterior, evidence: np.ndarray, damping: float, learn: int
) -> Increments:
    """A step of Fisher scoring up the evidence, whose slope is that of the tilted integrals.

    It moves the log of the chi-squared radius that an increment of a typical length has, and log q.
    Those two are nearly independent, where the scale and q are not.
    """
    cavities, own = posterior.cavities, posterior.increments
    leverage = (cavities.precision * own.variance).mean(1) + 1e-12
    leverage *= min(1, posterior.freedom / leverage.sum())
    typical = np.average(np.log(own.square.sum(1)) / 2, weights=leverage)

    def moved(radius: float, q: float) -> Increments:
        radius += law.q * (typical - law.log_scale)
        return replace(law, q=q, log_scale=typical - radius / q)

    nudged = moved(-_NUDGE, law.q), moved(0, law.q * math.exp(-_NUDGE))
    scores = np.array([evidence - other.evidence(cavities, law) for other in nudged[:learn]])
    scores = cavities.precision.any(1) * (scores / _NUDGE - (1 - law.power) / law.q)
    # A run of 1 / leverage neighbours repeats one piece of news. An increment that is far out under
    # a poor law would make the curvature look large and the steps small, so its part is capped.
    roots = scores / np.sqrt(leverage) / np.maximum(1, abs(scores[0]) / (2 * law.size * leverage))
    curvature = roots @ roots.T + np.eye(learn) * (0.5 + 2 * _LAG * (1 - law.power) * len(evidence))
    step = np.linalg.solve(curvature, slope := scores.sum(1))
    if learn == 1 or law.q == (2 if step[1] > 0 else LOWEST_Q):
        step = np.array([slope[0] / curvature[0, 0], 0])
    step *= damping / max(1, abs(step[0]) / 2, abs(step[1]))
    return moved(step[0], min(max(law.q * math.exp(step[1]), LOWEST_Q), 2.0))
