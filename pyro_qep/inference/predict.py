"""What follows from latents: a row's cells, how odd they are, and new rows."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..lvm import QEPLVMModel
from ..parts import Likelihood, Marginal, Rows
from ..parts.draws import choose
from .embed import Embedder, RowPosterior
from .integrals import GROUP, Integral


@torch.no_grad()
def by_layer(
    model: QEPLVMModel, X: Tensor, rows: Rows, task: Callable[[Likelihood, Marginal, Rows], object]
) -> list[Tensor]:
    """One or more tables [..., n, D], from what ``task`` makes of each layer's columns."""
    found = [task(layer.likelihood, *layer.at(X, rows)) for layer in model.layers]
    tuples = [parts if isinstance(parts, tuple) else (parts,) for parts in found]
    return [model.join(list(parts)) for parts in zip(*tuples, strict=True)]


def _blank(model: QEPLVMModel, X: Tensor, side: dict[str, Tensor]) -> Rows:
    return Rows(X.new_zeros(()).expand(X.size(-2), model.n_columns), None, side)


def decode(model: QEPLVMModel, X: Tensor, side: dict[str, Tensor]) -> list[Tensor]:
    """The mean and variance, over the mapping, of each cell's mean at X."""
    return by_layer(model, X, _blank(model, X, side), lambda one, f, y: one.decode(f, y))


def generate(model: QEPLVMModel, X: Tensor, generator: torch.Generator) -> Tensor:
    return by_layer(model, X, _blank(model, X, {}), lambda one, *f: one.generate(*f, generator))[0]


@torch.no_grad()
def cells(embedder: Embedder, rows: Rows, integral: Integral) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation, [n, D], that each cell would have if it were missing."""
    groups = list(zip(integral.X.split(GROUP), integral.weights.split(GROUP), strict=True))
    found = []
    for layer, held in embedder.layers:
        draws = ((layer.at(X.contiguous(), rows, held)[0], weights) for X, weights in groups)
        found.append(layer.likelihood.predict(draws, layer.targets(integral.X[0], rows)))
    mean, variance = (embedder.model.join(list(parts)) for parts in zip(*found, strict=True))
    return mean, variance.sqrt()


def completion(
    embedder: Embedder, rows: Rows, integral: Integral, generator: torch.Generator
) -> Tensor:
    """One draw of what each cell would be if it were missing."""
    X = integral.X[choose(integral.weights.T.log(), generator), torch.arange(len(rows))]
    return by_layer(embedder.model, X, rows, lambda one, f, y: one.complete(f, y, generator))[0]


def surprise(embedder: Embedder, rows: Rows, found: RowPosterior) -> Tensor:
    """Each cell's distance from its fit, in typical deviations of a cell; NaN in the gaps."""
    (distance,) = by_layer(embedder.model, found.mean, rows, lambda one, f, y: one.surprise(f, y))
    return distance if rows.observed is None else distance.masked_fill(rows.observed == 0, math.nan)
