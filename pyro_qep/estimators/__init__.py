"""The scikit-learn faces, their validation by NUTS, and saving and loading."""

from .classifier import QEPClassifier
from .detector import QEPOutlierDetector
from .lvm import QEPLVM
from .nuts import run_nuts
from .validation import Validation, validate

__all__ = ["QEPLVM", "QEPClassifier", "QEPOutlierDetector", "Validation", "run_nuts", "validate"]
