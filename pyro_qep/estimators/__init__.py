"""The scikit-learn faces. Each is one flat class over ``fit``, ``jobs`` and ``storage``."""

from .classifier import QEPClassifier
from .detector import QEPOutlierDetector
from .imputer import QEPImputer
from .lvm import QEPLVM

__all__ = ["QEPLVM", "QEPClassifier", "QEPImputer", "QEPOutlierDetector"]
