"""Model/guide pairs, assembled from parts: tensors in, Pyro sites out."""

from .evaluation import Run, evaluate
from .exact import ExactQEPLVMModel
from .guide import QEPLVMGuide
from .inspection import inspect
from .linear import linear_mle
from .model import QEPLVMModel

__all__ = [
    "ExactQEPLVMModel",
    "QEPLVMGuide",
    "QEPLVMModel",
    "Run",
    "evaluate",
    "inspect",
    "linear_mle",
]
