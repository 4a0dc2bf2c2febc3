"""Fills, draws and chances for a table's gaps, and Rubin's rules."""

from .filling import chances, completions, filled
from .pooling import pool

__all__ = ["chances", "completions", "filled", "pool"]
