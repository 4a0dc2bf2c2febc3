"""Dense, banded and sparse factorisations."""

from .banded import Banded, shift
from .cholesky import cholesky, cholesky_without_sync, inverse_factor
from .sparse import Factor, Pattern

__all__ = [
    "Banded",
    "Factor",
    "Pattern",
    "cholesky",
    "cholesky_without_sync",
    "inverse_factor",
    "shift",
]
