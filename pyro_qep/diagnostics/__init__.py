"""ArviZ data and checks of chains, from pairs and arrays."""

from .chains import INVARIANTS, convergence, problems
from .data import to_arviz
from .folds import kfold
from .mcmc import mcmc_to_arviz

__all__ = ["INVARIANTS", "convergence", "kfold", "mcmc_to_arviz", "problems", "to_arviz"]
