"""Kinds of column: how each is recognised, checked, encoded and decoded, and its likelihood."""

from .base import Kind
from .columns import Columns, kind_of
from .limits import Limits

__all__ = ["Columns", "Kind", "Limits", "kind_of"]
