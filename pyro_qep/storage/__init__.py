"""Saving and loading. ``docs/files.md`` describes the format."""

from .archives import load_classes, load_fit, load_folds, save_classes, save_fit, save_folds
from .migrations import read

__all__ = [
    "load_classes",
    "load_fit",
    "load_folds",
    "read",
    "save_classes",
    "save_fit",
    "save_folds",
]
