"""Every form of the family, for both batteries."""

import numpy as np
import torch
from helpers import double

from pyro_qep import MultivariateQExponential, QExponential
from pyro_qep.distributions import MatrixQExponential

TRIL = double([[1.2, 0, 0], [0.5, 0.8, 0], [-0.3, 0.2, 0.6]])
LOC, FACTOR = double([0.5, -1, 2]), double([[1, 0.2], [0.4, -0.7], [0, 0.5]])
CELLS = double([[1, 2], [0.5, 1], [3, 0.2]])
# Each form, and its dense scale matrix over the flattened event.
FORMS = {
    "scalar": (lambda q, s: QExponential(LOC[0], 1.3, q, s), double([[1.69]])),
    "tril": (lambda q, s: MultivariateQExponential(LOC, TRIL, q, s), TRIL @ TRIL.T),
    "matrix": (
        lambda q, s: MultivariateQExponential(LOC, q=q, scaling=s, scale_matrix=TRIL @ TRIL.T),
        TRIL @ TRIL.T,
    ),
    "diagonal": (
        lambda q, s: MultivariateQExponential(LOC, q=q, scaling=s, scale_diag=CELLS[:, 0]),
        CELLS[:, 0].square().diag(),
    ),
    "columns": (
        lambda q, s: MatrixQExponential(CELLS, q, s, scale_tril=TRIL),
        torch.kron(TRIL @ TRIL.T, torch.eye(2)),
    ),
    "low rank": (
        lambda q, s: MatrixQExponential(CELLS, q, s, factor=FACTOR, noise=0.3),
        torch.kron(FACTOR @ FACTOR.T + 0.3 * double(np.eye(3)), torch.eye(2)),
    ),
    "cells": (
        lambda q, s: MatrixQExponential(CELLS, q, s, scale_diag=CELLS),
        CELLS.flatten().square().diag(),
    ),
}
