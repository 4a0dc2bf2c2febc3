"""A page to explore, and figures to publish, of a fitted model and some rows."""

from .document import Report, report

__all__ = ["Report", "report"]
