"""Held-out scores that set a threshold, and the cells to blame."""

from .cover import Cover, neighbours
from .distrust import distrust
from .folds import NEW_LEVEL, Fold, Folds
from .learning import check_width, learn
from .threshold import Threshold, check_rate, worst

__all__ = [
    "NEW_LEVEL",
    "Cover",
    "Fold",
    "Folds",
    "Threshold",
    "check_rate",
    "check_width",
    "distrust",
    "learn",
    "neighbours",
    "worst",
]
