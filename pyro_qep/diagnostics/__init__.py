"""NUTS for small tables, its comparison with SVI, and both as ArviZ data."""

from .sampling import run_nuts
from .validation import Validation, validate

__all__ = ["Validation", "run_nuts", "validate"]
