"""Model/guide pairs: tensors in, Pyro sites out.

Symbols used in this layer and the next: the table Y is N rows by D columns; the latent
coordinates X are N by Q; there are M inducing inputs Z; ``a`` holds a row's F features (M from
the kernel, then its covariates); the whitened inducing values have the guide N(W, S).
"""

from .exact import ExactQEPLVMModel
from .guide import QEPLVMGuide
from .linear import linear_mle
from .model import QEPLVMModel

__all__ = ["ExactQEPLVMModel", "QEPLVMGuide", "QEPLVMModel", "linear_mle"]
