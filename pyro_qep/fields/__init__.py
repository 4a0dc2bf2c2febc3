"""Fields with q-exponential increments, inferred by expectation propagation in NumPy."""

from .smoothing import Smoothed, smooth

__all__ = ["Smoothed", "smooth"]
