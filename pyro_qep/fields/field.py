"""A Gaussian field whose precision has a term for each node and one for each increment."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from .factor import Factor, Pattern

_ROUNDING = 1e-15  # The relative error of a covariance, with some room.


@dataclass(frozen=True)
class Sites:
    """The factors exp(shift x - precision x^2 / 2), both [count, axes]."""

    precision: np.ndarray
    shift: np.ndarray


@dataclass(frozen=True)
class Moments:
    mean: np.ndarray
    variance: np.ndarray

    @property
    def square(self) -> np.ndarray:
        return self.mean**2 + self.variance

    def without(self, sites: Sites, rounding: np.ndarray) -> Sites:
        """What the rest of the field says: the cavities. They are flat where it says no more than
        the variances' ``rounding`` error could.
        """
        precision = 1 / self.variance - sites.precision
        told = precision * self.variance**2 > rounding
        return Sites(told * precision, told * (self.mean / self.variance - sites.shift))

    def moved(self, target: "Moments", cavities: Sites, damping: float, *limits: Any) -> Sites:
        """The sites that move these moments a part of the way to ``target``.

        Their precision is kept within ``limits``, and the mean is matched all the same.
        """
        mean = self.mean + damping * (target.mean - self.mean)
        variance = self.variance + damping * (target.variance - self.variance)
        precision = np.clip(1 / variance - cavities.precision, *limits)
        return Sites(precision, mean * (precision + cavities.precision) - cavities.shift)


@dataclass(frozen=True)
class FieldPosterior:
    nodes: Moments
    increments: Moments
    cavities: Sites  # Of the increments.
    rounding: np.ndarray  # In the increments' variances, which are differences of the nodes'.
    alone: np.ndarray  # The variance of each increment, given only its own nodes' sites.
    freedom: float  # The effective number of values that the nodes' sites determine.
    factor: Factor


class Field:
    """Values [nodes, axes], whose increments are ``differences @ values / sqrt(spans)``.

    Given the sites the axes are independent, so each is solved as one more copy of the graph.
    """

    def __init__(self, differences: sparse.csr_array, spans: np.ndarray, n_axes: int = 1) -> None:
        differences = sparse.diags_array(spans**-0.5) @ differences
        self.n_increments, self.n_nodes = differences.shape
        self.n_axes, self.reach = n_axes, abs(differences)
        copies = sparse.kron(differences, sparse.eye_array(n_axes), "csr")
        copies.eliminate_zeros()
        #: Takes the flattened values to themselves, followed by their increments.
        self.terms = sparse.vstack([sparse.eye_array(copies.shape[1]), copies], "csr")
        self.pattern = Pattern((abs(self.terms.T) @ abs(self.terms)).tocsr())
        term, node, weight = sparse.find(self.terms)
        members = sparse.csr_array((np.ones(len(term)), (np.arange(len(term)), term)))
        one, other = (members @ members.T).nonzero()
        places = self.pattern.find(node[one].astype(int), node[other].astype(int))
        # Row t of each holds the outer product of term t: to read a variance, and to add a site.
        self.reading, self.adding = (
            sparse.csr_array(
                (weight[one] * weight[other] * used, (term[one], places)),
                (self.terms.shape[0], self.pattern.size),
            )
            for used in (True, one <= other)
        )

    def posterior(self, nodes: Sites, increments: Sites) -> FieldPosterior:
        precision = np.concatenate([nodes.precision, increments.precision]).ravel()
        shift = np.concatenate([nodes.shift, increments.shift]).reshape(-1, 1)
        factor = Factor(self.pattern, precision @ self.adding)
        mean = (self.terms @ factor.solve(self.terms.T @ shift)).reshape(-1, self.n_axes)
        variance = (self.reading @ factor.selected_inverse()).reshape(-1, self.n_axes)
        size = self.n_nodes
        own, reach = Moments(mean[:size], variance[:size]), self.reach @ variance[:size] ** 0.5
        rounding = _ROUNDING * reach**2
        between = Moments(mean[size:], np.maximum(variance[size:], rounding))
        cavities, freedom = between.without(increments, rounding), nodes.precision * own.variance
        alone = self.reach**2 @ (1 / nodes.precision.clip(1e-100))
        return FieldPosterior(own, between, cavities, rounding, alone, float(freedom.sum()), factor)
