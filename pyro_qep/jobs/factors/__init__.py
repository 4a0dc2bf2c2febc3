"""Axes that a researcher can name."""

from .factors import Factors

__all__ = ["Factors"]
