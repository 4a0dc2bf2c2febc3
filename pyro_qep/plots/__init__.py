"""Seaborn plots. Each takes an optional ``ax``, returns it, and leaves the global style alone."""

from .fit import history, loadings, outliers, relevance, validation
from .shapes import decoded_grid, densities
from .space import latent

__all__ = [
    "decoded_grid",
    "densities",
    "history",
    "latent",
    "loadings",
    "outliers",
    "relevance",
    "validation",
]
