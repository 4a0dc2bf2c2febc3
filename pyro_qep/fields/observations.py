"""What observed values say about the nodes of a field, as a Gaussian site on each."""

import math

import numpy as np
from scipy.special import kl_div, ndtri, softmax, wrightomega

from .field import FieldPosterior, Moments, Sites
from .graphs import Graph
from .noise import local_variances, overall_variance

_POINTS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(24)
# In the noise's standard deviations. Much more would pass for two jumps, and less would often
# remove the value beside a true jump, which alone says where that is.
_SPIKE = 4.5
# The part of a peak's height that its shoulders keep. Spikes have none, and sharp peaks about 0.3.
_SHOULDER = 0.1
_FEWEST_HELD = 10  # Fewer runs of one value are the levels of a signal that has no noise.


def _rough_noise(values: np.ndarray, pairs: np.ndarray) -> float:
    """From the median difference between neighbours, which a few jumps do not move."""
    steps = abs(np.diff(values[pairs]).ravel()) / math.sqrt(2)
    if not (steps := steps[steps >= 0]).any():
        return 1e-6 if len(steps) else 1.0
    median = np.median(steps) / ndtri(0.75)
    return float(median if median > 1e-12 else np.sqrt(np.mean(steps**2)))  # Most are ties.


def originals(values: np.ndarray, time: np.ndarray) -> np.ndarray:
    """The position of each value's reading: its own, unless it only copies the one before it.

    Rounded readings also tie by chance, but then they return to the last value but one about as
    often. A run of zeros is a sensor at rest. One at an end of the range may be at its limit.
    """
    found = np.arange(len(values))
    order = np.lexsort((values, time))
    order = order[~np.isnan(values[order])]
    ordered = values[order]
    tied = ordered[1:] == ordered[:-1]
    copied = np.r_[False, tied & ((ordered[1:] != 0) | (np.diff(time[order]) == 0))]
    saturated = np.isin(ordered[1:], (ordered.min(initial=np.inf), ordered.max(initial=-np.inf)))
    held = np.sum(copied[1:] & ~copied[:-1] & ~saturated)
    readings = ordered[1:][~tied]
    returns = np.sum(readings[2:] == readings[:-2])
    if held > 2 * returns + _FEWEST_HELD:
        found[order] = order[~copied][np.cumsum(~copied) - 1]
    return found


def lone_spikes(values: np.ndarray, pairs: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """A mask of the nodes that stand far out from all their neighbours, of which they have two or
    more. It is empty if such nodes have shoulders as a group: they are then the signal's own peaks.
    """
    pairs = pairs[np.isfinite(values[pairs]).all(1)]
    own, other = np.vstack([pairs, pairs[:, ::-1]]).T
    degree = np.bincount(own, minlength=len(values))
    sums = np.bincount(own, values[other], len(values))
    height = values - sums / degree.clip(1)
    near = (values[own] - values[other]) * np.sign(height[own]) < _SPIKE * noise[own]
    lone = (degree > 1) & (np.bincount(own, near, len(values)) == 0)
    links = lone[own] & (degree[other] > 1)
    own, other = own[links], other[links]
    shoulders = values[other] - (sums[other] - values[own]) / (degree[other] - 1)
    total, squares = shoulders @ height[own], height[own] @ height[own]
    chance = 3 * math.sqrt(2) * np.linalg.norm(noise[own] * height[own])
    return lone & (total <= max(_SHOULDER * squares, chance))


class Continuous:
    """Values with Gaussian noise, in units of their own spread. Lone spikes are left out."""

    def __init__(self, values: np.ndarray, graph: Graph, noise_std: float | None) -> None:
        self.graph = graph
        self.centre = np.nanmedian(values)
        self.unit = np.nanstd(values) or noise_std or 1.0
        seen = ~np.isnan(values)
        self.values = (values[seen] - self.centre) / self.unit
        self.node = graph.node[seen]
        self.given = np.bincount(self.node, minlength=graph.differences.shape[1])
        self.sums = np.bincount(self.node, self.values, len(self.given))
        self.means = self.sums / np.where(self.given, self.given, np.nan)
        self.rough = _rough_noise(self.means, graph.pairs)
        self.learn = not noise_std
        self._take(np.full(len(self.given), noise_std / self.unit if noise_std else self.rough))
        self.told = self.counts > 0

    def _take(self, noise: np.ndarray) -> None:
        """Each node's noise, and the spikes that stand out from it."""
        self.noise = noise
        at_least_rough = noise * max(1, self.rough / np.median(noise))
        self.spikes = lone_spikes(self.means, self.graph.pairs, at_least_rough)
        self.counts = self.given * ~self.spikes
        precision = 1 / noise[:, None] ** 2
        sums = self.sums * ~self.spikes
        self.sites = Sites(self.counts[:, None] * precision, sums[:, None] * precision)

    def _squares(self, nodes: Moments) -> np.ndarray:
        residuals = self.values - nodes.mean[self.node, 0]
        return np.bincount(self.node, residuals**2, len(self.counts))

    def risk(self, posterior: FieldPosterior) -> float:
        """Generalised cross-validation: an estimate of the error on values that were left out."""
        squares = self._squares(posterior.nodes) @ ~self.spikes / self.counts.sum()
        return float(squares / (1 - posterior.freedom / (self.counts.sum() + 1)) ** 2)

    def update(self, posterior: FieldPosterior, damping: float, local: bool) -> None:
        """With ``local``, the noise may vary. A spike then counts as just large enough to be one,
        or a loud stretch would pass for a run of them.
        """
        if not self.learn:
            return
        freedom = self.given - (self.sites.precision * posterior.nodes.variance)[:, 0]
        squares = self._squares(posterior.nodes)
        overall = overall_variance(squares[~self.spikes], freedom[~self.spikes], self.rough**2)
        variances = np.full(len(squares), overall)
        if local and self.graph.shape:
            squares = np.where(self.spikes, self.given * (_SPIKE * self.noise) ** 2, squares)
            variances = local_variances(squares, freedom, overall, self.graph.shape)
        self._take(np.sqrt(variances))

    def decoded(self, field: np.ndarray) -> np.ndarray:
        return self.centre + self.unit * field

    def summary(self, nodes: Moments) -> tuple[np.ndarray, np.ndarray]:
        return self.decoded(nodes.mean), self.unit * np.sqrt(nodes.variance)


class Counted:
    """Counts, whose variance is a Poisson's or some times that: they then weigh as so many fewer.

    The field is the log of their rate, over the rate of all of them.
    """

    def __init__(self, values: np.ndarray, graph: Graph, exposure: np.ndarray) -> None:
        seen = ~np.isnan(values)
        self.graph = graph
        self.values = values[seen]
        self.node = graph.node[seen]
        self.rate = (self.values.sum() + 0.5) / exposure[seen].sum()
        self.shares = self.rate * exposure[seen]
        self.given = np.bincount(self.node, minlength=graph.differences.shape[1])
        self.counts, self.expected = (
            np.bincount(self.node, weights, len(self.given))[:, None]
            for weights in (self.values, self.shares)
        )
        self.told = self.counts[:, 0] > 0
        self.seen = self.expected > 0
        self.spikes = np.zeros(len(self.given), bool)
        self.dispersion = np.full_like(self.counts, self._rough_dispersion())
        prior = self.expected.clip(1e-300, 0.5)  # Of the counts that the overall rate would give.
        precision = self.seen * (self.counts + prior) / self.dispersion
        self.sites = Sites(
            precision, precision * np.log((self.counts + prior) / (self.expected + prior))
        )

    def _rough_dispersion(self) -> float:
        """From neighbours' differences in Anscombe's roots, whose variance is 1 for a Poisson."""
        seen = self.seen[:, 0]
        pairs = self.graph.pairs[seen[self.graph.pairs].all(1)]
        expected = self.expected[pairs, 0]
        roots = 2 * np.sqrt((self.counts[pairs, 0] + 3 / 8) / expected)
        steps = abs(roots[:, 1] - roots[:, 0]) / np.sqrt((1 / expected).sum(1))
        return max(1.0, float(np.median(steps) / ndtri(0.75)) ** 2) if len(steps) else 1.0

    @property
    def noise(self) -> np.ndarray:
        return np.sqrt(self.dispersion[:, 0] / max(self.values.mean(), 1))

    def _deviances(self, nodes: Moments) -> np.ndarray:
        fitted = self.shares * np.exp(nodes.mean[self.node, 0])
        return np.bincount(self.node, 2 * kl_div(self.values, fitted), len(self.given))

    def risk(self, posterior: FieldPosterior) -> float:
        left = 1 - posterior.freedom / (len(self.values) + 1)
        return float(self._deviances(posterior.nodes).sum() / left**2)

    def update(self, posterior: FieldPosterior, damping: float, local: bool) -> None:
        """Expectation propagation, by quadrature about the mode of each cavity times its count."""
        freedom = self.given - (self.sites.precision * posterior.nodes.variance)[:, 0]
        deviances = self._deviances(posterior.nodes)
        found = np.full(len(freedom), overall_variance(deviances, freedom, 1.0))
        if local and self.graph.shape:
            found = local_variances(deviances, freedom, found[0], self.graph.shape)
        self.dispersion *= (found.clip(1)[:, None] / self.dispersion) ** (damping / 2)
        own = posterior.nodes
        expected = np.where(self.seen, self.expected / self.dispersion, 1)
        cavities = own.without(self.sites, 1e-9 * own.variance)
        precision = cavities.precision + 1e-6
        shift = cavities.shift + self.counts / self.dispersion
        ratio = wrightomega(np.log(expected / precision) + shift / precision).clip(1e-300)
        f = np.log(precision * ratio / expected) + _POINTS / np.sqrt(precision * (1 + ratio))
        terms = (shift - precision * f / 2) * f - expected * np.exp(f.clip(max=300))
        shares = softmax(terms + np.log(_WEIGHTS) + _POINTS**2 / 2, 1)
        mean = (shares * f).sum(1, keepdims=True)
        tilted = Moments(mean, (shares * (f - mean) ** 2).sum(1, keepdims=True))
        new = own.moved(tilted, cavities, damping, 1e-9, None)
        self.sites = Sites(self.seen * new.precision, self.seen * new.shift)

    def decoded(self, field: np.ndarray) -> np.ndarray:
        return self.rate * np.exp(field)

    def summary(self, nodes: Moments) -> tuple[np.ndarray, np.ndarray]:
        """To first order in the variance. A log-normal's own moments explode in a long gap."""
        mean = self.decoded(nodes.mean + nodes.variance.clip(max=1) / 2)
        return mean, mean * np.sqrt(nodes.variance)
