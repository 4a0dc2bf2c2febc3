"""The scikit-learn faces, their validation by NUTS, and saving and loading."""

from .classifier import QEPClassifier
from .detector import QEPOutlierDetector
from .imputer import QEPImputer
from .lvm import QEPLVM
from .nuts import run_nuts
from .pooling import pool
from .validation import Validation, validate

__all__ = [
    "QEPLVM",
    "QEPClassifier",
    "QEPImputer",
    "QEPOutlierDetector",
    "Validation",
    "pool",
    "run_nuts",
    "validate",
]
