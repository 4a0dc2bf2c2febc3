"""Dense and banded factorisations."""

from .banded import Banded, shift
from .cholesky import cholesky, cholesky_without_sync, inverse_factor

__all__ = ["Banded", "cholesky", "cholesky_without_sync", "inverse_factor", "shift"]
