"""What observed values say about the nodes of a field, as a Gaussian site on each."""

import math

import numpy as np
from scipy.special import kl_div, ndtri, softmax, wrightomega

from .field import Moments, Posterior, Sites
from .graphs import Graph

_POINTS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(24)
# In the noise's standard deviations. Much more would pass for two jumps, and less would often
# remove the value beside a true jump, which alone says where that is.
_SPIKE = 4.5
# The part of a peak's height that its shoulders keep. Spikes have none, and sharp peaks about 0.3.
_SHOULDER = 0.1


def _rough_noise(values: np.ndarray, pairs: np.ndarray) -> float:
    """From the median difference between neighbours, which a few jumps do not move."""
    steps = abs(np.diff(values[pairs]).ravel()) / math.sqrt(2)
    if not (steps := steps[steps >= 0]).any():
        return 1e-6 if len(steps) else 1.0
    median = np.median(steps) / ndtri(0.75)
    return float(median if median > 1e-12 else np.sqrt(np.mean(steps**2)))  # Most are ties.


def lone_spikes(values: np.ndarray, pairs: np.ndarray, noise: float) -> np.ndarray:
    """A mask of the nodes that stand far out from all their neighbours, of which they have two or
    more. It is empty if such nodes have shoulders as a group: they are then the signal's own peaks.
    """
    pairs = pairs[np.isfinite(values[pairs]).all(1)]
    own, other = np.vstack([pairs, pairs[:, ::-1]]).T
    degree = np.bincount(own, minlength=len(values))
    sums = np.bincount(own, values[other], len(values))
    height = values - sums / degree.clip(1)
    near = (values[own] - values[other]) * np.sign(height[own]) < _SPIKE * noise
    lone = (degree > 1) & (np.bincount(own, near, len(values)) == 0)
    links = lone[own] & (degree[other] > 1)
    own, other = own[links], other[links]
    shoulders = values[other] - (sums[other] - values[own]) / (degree[other] - 1)
    total, squares = shoulders @ height[own], height[own] @ height[own]
    return lone & (total <= max(_SHOULDER * squares, 3 * noise * math.sqrt(2 * squares)))


class Continuous:
    """Values with Gaussian noise, in units of their own spread. Lone spikes are left out."""

    def __init__(self, values: np.ndarray, graph: Graph, noise_std: float | None) -> None:
        self.centre, self.unit = np.nanmedian(values), np.nanstd(values) or noise_std or 1.0
        seen = ~np.isnan(values)
        values, node = (values[seen] - self.centre) / self.unit, graph.node[seen]
        counts = np.bincount(node, minlength=graph.differences.shape[1])
        means = np.bincount(node, values, len(counts)) / np.where(counts, counts, np.nan)
        rough = _rough_noise(means, graph.pairs)
        self.noise = self.first = noise_std / self.unit if noise_std else rough
        kept = ~lone_spikes(means, graph.pairs, max(rough, self.noise))[node]
        self.values, self.node, self.learn = values[kept], node[kept], not noise_std
        self.counts, self.sums = (
            np.bincount(self.node, weights, len(means))[:, None] for weights in (None, self.values)
        )
        self.told = self.counts[:, 0] > 0

    @property
    def sites(self) -> Sites:
        return Sites(self.counts / self.noise**2, self.sums / self.noise**2)

    def misfit(self, nodes: Moments) -> float:
        return float(np.sum((self.values - nodes.mean[self.node, 0]) ** 2))

    def update(self, posterior: Posterior, damping: float) -> None:
        """MacKay's step for the noise. The first guess counts as one value, and keeps it off 0."""
        if self.learn:
            left = max(len(self.values) - posterior.freedom, 0) + 1
            self.noise = math.sqrt((self.misfit(posterior.nodes) + self.first**2) / left)

    def decoded(self, field: np.ndarray) -> np.ndarray:
        return self.centre + self.unit * field

    def summary(self, nodes: Moments) -> tuple[np.ndarray, np.ndarray]:
        return self.decoded(nodes.mean), self.unit * np.sqrt(nodes.variance)


class Counts:
    """Poisson counts. The field is the log of their rate, over the rate of all of them."""

    def __init__(self, values: np.ndarray, graph: Graph, exposure: np.ndarray) -> None:
        seen = ~np.isnan(values)
        self.values, self.rate = values[seen], (np.nansum(values) + 0.5) / exposure[seen].sum()
        self.counts, self.expected = (
            np.bincount(graph.node[seen], weights, graph.differences.shape[1])[:, None]
            for weights in (self.values, self.rate * exposure[seen])
        )
        self.told, self.seen = self.counts[:, 0] > 0, self.expected > 0
        self.noise = 1 / math.sqrt(max(self.values.mean(), 1))
        prior = self.expected.clip(1e-300, 0.5)  # Of the counts that the overall rate would give.
        precision = self.seen * (self.counts + prior)
        self.sites = Sites(
            precision, precision * np.log((self.counts + prior) / (self.expected + prior))
        )

    def misfit(self, nodes: Moments) -> float:
        fitted = self.expected[self.seen] * np.exp(nodes.mean[self.seen])
        return float(2 * kl_div(self.counts[self.seen], fitted).sum())

    def update(self, posterior: Posterior, damping: float) -> None:
        """Expectation propagation, by quadrature about the mode of each cavity times its count."""
        own, expected = posterior.nodes, np.where(self.seen, self.expected, 1)
        cavities = own.without(self.sites, 1e-9 * own.variance)
        precision, shift = cavities.precision + 1e-6, cavities.shift + self.counts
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
