"""The parts that every model here is assembled from: latents, mappings, likelihoods and layers.

Symbols: the table Y is N rows by D columns; the latent coordinates X are N by Q; there are M
inducing inputs Z; ``a`` holds a row's F features (M from the kernel, then its covariates); the
whitened inducing values have the guide N(W, S).
"""

from ..data.rows import Rows
from ..parameters import announce
from .covariates import CovariateMapping
from .deep import DeepLatents, HiddenLayer, HiddenNoise
from .joint import JointLatents, JointNoise
from .jumps import JumpLatents
from .latents import Latents
from .layer import Layer
from .likelihoods.base import Likelihood
from .likelihoods.cell import CellNoise
from .likelihoods.counts import Counts
from .likelihoods.levels import Categorical, Ordinal
from .likelihoods.row import RowNoise
from .mapping import SparseMapping
from .marginal import Marginal
from .time import TimeLatents

__all__ = [
    "Categorical",
    "CellNoise",
    "Counts",
    "CovariateMapping",
    "DeepLatents",
    "HiddenLayer",
    "HiddenNoise",
    "JointLatents",
    "JointNoise",
    "JumpLatents",
    "Latents",
    "Layer",
    "Likelihood",
    "Marginal",
    "Ordinal",
    "RowNoise",
    "Rows",
    "SparseMapping",
    "TimeLatents",
    "announce",
]
