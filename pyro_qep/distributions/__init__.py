"""The q-exponential family, its radial transform and its reparameteriser."""

from .family import MatrixQExponential, MultivariateQExponential, QExponential
from .reparam import QExponentialReparam
from .transform import RadialTransform

__all__ = [
    "MatrixQExponential",
    "MultivariateQExponential",
    "QExponential",
    "QExponentialReparam",
    "RadialTransform",
]
