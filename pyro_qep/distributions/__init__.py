"""The q-exponential family, its radial transform and its reparameteriser."""

from .bounded import BoundedQExponential
from .conditional import ConditionalQExponential
from .family import MatrixQExponential, MultivariateQExponential, QExponential
from .reparam import QExponentialReparam
from .transform import RadialTransform

__all__ = [
    "BoundedQExponential",
    "ConditionalQExponential",
    "MatrixQExponential",
    "MultivariateQExponential",
    "QExponential",
    "QExponentialReparam",
    "RadialTransform",
]
