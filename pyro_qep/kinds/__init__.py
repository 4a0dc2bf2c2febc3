"""Kinds of column: how each is recognised, checked, encoded and decoded, and its likelihood."""

from .base import Kind
from .columns import Columns, kind_of

__all__ = ["Columns", "Kind", "kind_of"]
