"""Held-out scores that set a threshold, and the cells to blame."""

from .distrust import distrust
from .folds import FOLDS, NEW_LEVEL, Folds

__all__ = ["FOLDS", "NEW_LEVEL", "Folds", "distrust"]
