"""Two axes for looking at."""

from .map import Map

__all__ = ["Map"]
