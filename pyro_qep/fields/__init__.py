"""Fields with q-exponential increments, inferred by expectation propagation in NumPy."""

from .field import Field, Sites
from .graphs import SHORTEST_SPAN, differences
from .increments import Increments
from .propagation import LOWEST_Q, Beliefs

__all__ = [
    "LOWEST_Q",
    "SHORTEST_SPAN",
    "Beliefs",
    "Field",
    "Increments",
    "Sites",
    "differences",
]
