"""Seaborn plots. Each takes an optional ``ax``, returns it, and leaves the global style alone."""

from .factors import factors
from .fit import history, loadings, outliers, relevance, validation, views
from .gaps import imputations
from .shapes import decoded_grid, densities
from .space import latent, overview
from .time import trajectories

__all__ = [
    "decoded_grid",
    "densities",
    "factors",
    "history",
    "imputations",
    "latent",
    "loadings",
    "outliers",
    "overview",
    "relevance",
    "trajectories",
    "validation",
    "views",
]
