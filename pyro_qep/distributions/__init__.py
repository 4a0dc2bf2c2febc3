"""The q-exponential family, its radial transform and its reparameteriser."""

from .bounded import BoundedQExponential
from .conditional import ConditionalQExponential
from .family import MatrixQExponential, MultivariateQExponential, QExponential
from .reparam import QExponentialReparam
from .transform import RadialTransform
from .walk import QExponentialWalk

__all__ = [
    "BoundedQExponential",
    "ConditionalQExponential",
    "MatrixQExponential",
    "MultivariateQExponential",
    "QExponential",
    "QExponentialReparam",
    "QExponentialWalk",
    "RadialTransform",
]
