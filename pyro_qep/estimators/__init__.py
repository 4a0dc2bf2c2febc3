"""The scikit-learn faces, and saving and loading."""

from .classifier import QEPClassifier
from .lvm import QEPLVM

__all__ = ["QEPLVM", "QEPClassifier"]
