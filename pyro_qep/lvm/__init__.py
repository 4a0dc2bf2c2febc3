"""Model/guide pairs, assembled from parts: tensors in, Pyro sites out."""

from .exact import ExactQEPLVMModel
from .guide import QEPLVMGuide
from .linear import linear_mle
from .model import QEPLVMModel

__all__ = ["ExactQEPLVMModel", "QEPLVMGuide", "QEPLVMModel", "linear_mle"]
