"""Fitting a field to observed values: sweeps until they settle, and the choice of q."""

import copy
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .field import Field, FieldPosterior, Sites
from .graphs import Graph
from .increments import Increments
from .observations import Continuous, Counted
from .propagation import Beliefs

# With loops the prior's constant is unknown, so the evidence cannot rank q. These are tried.
_LADDER = (0.25, 0.6, 2.0)
_FIRST_Q, _MOST_SWEEPS = 0.7, 50
# The noise has one size until then, or it would take in what the mean has not yet reached.
_ONE_NOISE_SWEEPS = 15
_SETTLED = 0.01  # The means' last move, in their standard deviations.


@dataclass(frozen=True)
class FieldFit:
    field: Field
    observations: Continuous | Counted
    beliefs: Beliefs
    nodes: Sites
    posterior: FieldPosterior

    def risk(self) -> float:
        return self.observations.risk(self.posterior)

    def draws(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """[nodes, count]. Sites that are each jostled by their own spread give a joint draw."""
        root = np.sqrt(np.vstack([self.nodes.precision, self.beliefs.sites.precision]))
        pull = self.field.terms.T @ (root * generator.normal(size=(len(root), count)))
        offsets = self.posterior.factor.solve(pull)
        return self.observations.decoded(self.posterior.nodes.mean + offsets)


class Fitter:
    def __init__(self, graph: Graph, observations: Continuous | Counted) -> None:
        self.observations, (count, size) = observations, graph.differences.shape
        self.field = Field(graph.differences, graph.spans)
        links = sparse.coo_array((np.ones(len(graph.pairs)), tuple(graph.pairs.T)), (size, size))
        n_islands, island = connected_components(links, directed=False)
        # On loops, this power leaves the prior with the degrees of freedom of the nodes.
        self.power = min(1.0, (size - n_islands) / count)
        # Nothing fixes the level of an island without data, so it gets that of all the values.
        self.anchors, first = np.zeros((size, 1)), np.unique(island, return_index=True)[1]
        self.anchors[first, 0] = np.bincount(island, observations.told) == 0
        # Neighbouring changes of slope say nearly the same, so that free sites never settle.
        self.centred, sites = count < len(graph.pairs), observations.sites
        rough = sites.shift / sites.precision.clip(1e-300)
        steps = abs(self.field.terms[size:] @ rough)
        noise = observations.noise.max()
        self.largest = 4 * max(np.ptp(rough), steps.max(), noise) ** 2
        # A law that starts far too narrow for the jumps would leave them to the noise for good.
        self.first_size = max(noise, steps.mean() / 4)

    def fit(self, q: float | None) -> FieldFit:
        """With None, q is learned."""
        if q is not None or self.power == 1:
            return self._settled(q)
        best = self._settled(_LADDER[0])
        for rung in _LADDER[1:]:
            if (other := self._settled(rung)).risk() >= best.risk():
                break
            best = other
        return best

    def _settled(self, q: float | None) -> FieldFit:
        observations = copy.copy(self.observations)
        law = Increments(q or _FIRST_Q, 0.0, self.largest, power=self.power)
        beliefs = Beliefs.start(law, self.field.n_increments, self.first_size, self.centred)
        learn, last = 1 if q else 2, np.array(np.inf)
        # A law with light tails leaves jumps in the residuals, where they would pass for noise.
        may_vary = q is None or q <= 1
        local = False
        for sweep in range(1, _MOST_SWEEPS + 1):
            nodes = Sites(observations.sites.precision + self.anchors, observations.sites.shift)
            posterior = self.field.posterior(nodes, beliefs.sites)
            move = np.mean((posterior.nodes.mean - last) ** 2 / posterior.nodes.variance) ** 0.5
            settled = sweep > 8 and move < _SETTLED
            if sweep == _MOST_SWEEPS or (settled and local == may_vary):
                break
            local = may_vary and (local or settled or sweep > _ONE_NOISE_SWEEPS)
            # A jump whose place is in doubt hops between two places, unless the steps shrink.
            damping, last = min(0.5, 10 / sweep), posterior.nodes.mean
            beliefs = beliefs.swept(posterior, damping, learn if sweep > 2 else 0)
            if sweep > 2 or isinstance(observations, Counted):
                observations.update(posterior, damping, local)
        return FieldFit(self.field, observations, beliefs, nodes, posterior)
