"""What follows from latents: a row's cells, how odd they are, and new rows."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..lvm import QEPLVMModel
from ..parts import Likelihood, Marginal, Rows
from ..parts.draws import normal_points
from .embed import Embedder, RowPosterior
from .integrals import GROUP, Integral

_DEEP_DRAWS = 8


@torch.no_grad()
def by_layer(
    model: QEPLVMModel, X: Tensor, rows: Rows, task: Callable[[Likelihood, Marginal, Rows], object]
) -> list[Tensor]:
    """One or more tables [..., n, D], from what ``task`` makes of each layer's columns."""
    found = [task(layer.likelihood, *layer.at(X, rows)) for layer in model.outputs]
    tuples = [parts if isinstance(parts, tuple) else (parts,) for parts in found]
    return [model.join(list(parts)) for parts in zip(*tuples, strict=True)]


def _blank(model: QEPLVMModel, X: Tensor, side: dict[str, Tensor]) -> Rows:
    return Rows(X.new_zeros(()).expand(X.size(-2), model.n_columns), None, side)


def _descend(
    model: QEPLVMModel, X: Tensor, task: Callable[[Likelihood, Marginal], Tensor]
) -> Tensor:
    """X, and beside it what ``task`` makes of each hidden layer in turn."""
    for layer in model.hidden:
        X = torch.cat([X, task(layer.likelihood, layer.mapping(X[..., layer.reads]))], -1)
    return X


@torch.no_grad()
def decode(model: QEPLVMModel, X: Tensor, side: dict[str, Tensor]) -> list[Tensor]:
    """Each cell's mean at X, and its variance over the mappings.

    The mean follows the hidden layers' means. Their doubt enters the variance by fixed draws.
    """
    rows = _blank(model, X, side)

    def decoded(normal: Tensor) -> list[Tensor]:
        def hidden(likelihood: Likelihood, f: Marginal) -> Tensor:
            mean, variance = likelihood.decode(f, rows)
            return mean + variance.sqrt() * normal[: mean.size(-1)].to(mean)

        return by_layer(model, _descend(model, X, hidden), rows, lambda one, *f: one.decode(*f))

    mean, variance = decoded(torch.zeros_like(model.origin))
    for normal in normal_points(_DEEP_DRAWS, len(model.origin)) if model.hidden else ():
        variance = variance + (decoded(normal)[0] - mean).square() / _DEEP_DRAWS
    return [mean, variance]


def generate(model: QEPLVMModel, X: Tensor, generator: torch.Generator) -> Tensor:
    rows = _blank(model, X, {})
    X = _descend(model, X, lambda one, f: one.generate(f, rows, generator))
    return by_layer(model, X, rows, lambda one, *f: one.generate(*f, generator))[0]


@torch.no_grad()
def likeliest(model: QEPLVMModel, X: Tensor, side: dict[str, Tensor]) -> Tensor:
    """What each cell would be filled with at X: its mean, or its likeliest level."""
    rows, one = _blank(model, X, side), X.new_ones(1, len(X))
    X = _descend(model, X, lambda likelihood, f: likelihood.decode(f, rows)[0])[None]
    return by_layer(model, X, rows, lambda cells, f, y: cells.predict([(f, one)], y))[0]


def _averaged(embedder: Embedder, rows: Rows, integral: Integral, method: str) -> list[Any]:
    groups = list(zip(integral.X.split(GROUP), integral.weights.split(GROUP), strict=True))
    found = []
    for layer, held in embedder.layers[len(embedder.model.hidden) :]:
        draws = ((layer.at(X.contiguous(), rows, held)[0], weights) for X, weights in groups)
        found.append(getattr(layer.likelihood, method)(draws, layer.targets(integral.X[0], rows)))
    return found


@torch.no_grad()
def cells(embedder: Embedder, rows: Rows, integral: Integral) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation, [n, D], that each cell would have if it were missing."""
    found = zip(*_averaged(embedder, rows, integral, "predict"), strict=True)
    mean, variance = (embedder.model.join(list(parts)) for parts in found)
    return mean, variance.sqrt()


@torch.no_grad()
def chances(embedder: Embedder, rows: Rows, integral: Integral) -> list[Tensor]:
    """Likewise the probability of each level, [n, D, most levels]."""
    found = _averaged(embedder, rows, integral, "chances")
    most = max(map(len, found))
    padded = [pad(part, (0, 0, 0, 0, 0, most - len(part))) for part in found]
    return [embedder.model.join(padded).movedim(0, -1)]


def completion(
    embedder: Embedder, rows: Rows, integral: Integral, generator: torch.Generator
) -> Tensor:
    """One draw of what each cell would be if it were missing."""
    X = integral.draw(generator)
    return by_layer(embedder.model, X, rows, lambda one, f, y: one.complete(f, y, generator))[0]


def surprise(embedder: Embedder, rows: Rows, found: RowPosterior) -> Tensor:
    """Each cell's distance from its fit, in typical deviations of a cell; NaN in the gaps."""
    (distance,) = by_layer(embedder.model, found.mean, rows, lambda one, f, y: one.surprise(f, y))
    return distance if rows.observed is None else distance.masked_fill(rows.observed == 0, math.nan)
