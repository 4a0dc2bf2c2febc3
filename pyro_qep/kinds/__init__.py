"""Kinds of column: how each is recognised, checked, encoded and decoded, and its likelihood."""

from .base import Kind
from .columns import Columns, Likelihoods, kind_of
from .limits import Bounds, Limits, Ranges

__all__ = ["Bounds", "Columns", "Kind", "Likelihoods", "Limits", "Ranges", "kind_of"]
