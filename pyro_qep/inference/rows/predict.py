"""What follows from latents: a row's cells, how odd they are, and new rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...data.rows import Rows
from ...lvm import QEPLVMModel, Run, evaluate
from ...parts import Layer, Marginal
from ...parts.draws import normal_like, normal_points
from ...parts.effects import APART
from ...parts.inducing import Inducing
from ...parts.layer import BoundedRows
from ...parts.likelihoods.predictor import Predictor
from .embed import Embedder
from .integrals import Integral

_DEEP_DRAWS = 8
Task = Callable[[Predictor, Marginal, Rows], Any]


def _by_layer(run: Run, task: Task) -> list[Tensor]:
    """One or more tables [..., n, D], from what ``task`` makes of each layer's columns."""
    marginals = run.marginals
    found = [task(layer.likelihood.predictive(), *marginals[layer]) for layer in run.model.outputs]
    tuples = [parts if isinstance(parts, tuple) else (parts,) for parts in found]
    return [run.model.join(list(parts)) for parts in zip(*tuples, strict=True)]


def _from_the_top(model: QEPLVMModel, X: Tensor, side: dict[str, Tensor], hidden: Task) -> Run:
    """A run on rows yet to be drawn. Each hidden layer's value is what ``hidden`` makes of it."""
    rows = Rows.unknown(X, len(X), model.n_columns, side)

    def fill(law: BoundedRows) -> Tensor:
        return hidden(law.likelihood.predictive(), law.f, law.rows)

    return evaluate(model, X, rows, APART, fill=fill)


@torch.no_grad()
def decode(model: QEPLVMModel, X: Tensor, side: dict[str, Tensor]) -> list[Tensor]:
    """Each cell's mean at X, and its variance over the mappings.

    The mean follows the hidden layers' means. Their doubt enters the variance by fixed draws.
    """

    def decoded(normal: Tensor) -> list[Tensor]:
        def hidden(predictor: Predictor, f: Marginal, rows: Rows) -> Tensor:
            mean, variance = predictor.decode(f, rows)
            return mean + variance.sqrt() * normal[: mean.size(-1)].to(mean)

        return _by_layer(_from_the_top(model, X, side, hidden), lambda one, *f: one.decode(*f))

    mean, variance = decoded(torch.zeros_like(model.origin))
    for normal in normal_points(_DEEP_DRAWS, len(model.origin)) if model.hidden else ():
        variance = variance + (decoded(normal)[0] - mean).square() / _DEEP_DRAWS
    return [mean, variance]


@torch.no_grad()
def generate(model: QEPLVMModel, X: Tensor, generator: torch.Generator) -> Tensor:
    def drawn(predictor: Predictor, f: Marginal, rows: Rows) -> Tensor:
        return predictor.generate(f, rows, generator)

    return _by_layer(_from_the_top(model, X, {}, drawn), drawn)[0]


@torch.no_grad()
def likeliest(model: QEPLVMModel, X: Tensor, side: dict[str, Tensor]) -> Tensor:
    """What each cell would be filled with at X: its mean, or its likeliest level."""
    run = _from_the_top(model, X, side, lambda one, *f: one.decode(*f)[0])
    weights = X.new_ones(1, len(X))
    return _by_layer(run, lambda one, f, rows: one.predict([(f, weights)], rows))[0]


def _averaged(embedder: Embedder, rows: Rows, integral: Integral, method: str) -> list[Any]:
    groups = [(integral.X[some], integral.weights[some]) for some in embedder.groups(integral.X)]
    found, first = [], embedder.run(integral.X[0], rows).marginals
    for layer in embedder.model.outputs:
        draws = ((embedder.run(X.contiguous(), rows).marginals[layer][0], w) for X, w in groups)
        found.append(getattr(layer.likelihood.predictive(), method)(draws, first[layer][1]))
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


def mappings(model: QEPLVMModel, generator: torch.Generator) -> dict[Layer, Inducing]:
    """One draw of each output's inducing values, as a guide with no spread."""

    def drawn(guide: Inducing) -> Inducing:
        offset = guide.spread(normal_like(guide.mean, guide.mean.shape, generator))
        return Inducing(guide.mean + offset, torch.eye(len(offset)).to(offset) * 1e30)

    return {layer: drawn(layer.mapping.guide.value) for layer in model.outputs}


@torch.no_grad()
def completion(
    embedder: Embedder,
    rows: Rows,
    integral: Integral,
    generator: torch.Generator,
    drawn: dict[Layer, Inducing],
) -> Tensor:
    """One draw of what each cell would be if it were missing, under any ``drawn`` mappings."""
    found, parts = embedder.run(integral.draw(generator), rows).marginals, []
    for layer in embedder.model.outputs:
        f, targets = found[layer]
        f = replace(f, inducing=drawn.get(layer, f.inducing))
        parts.append(layer.likelihood.predictive().complete(f, targets, generator))
    return embedder.model.join(parts)


@torch.no_grad()
def surprise(embedder: Embedder, rows: Rows, X: Tensor, unit: float = 1.0) -> Tensor:
    """Each cell's distance from its fit at X, in ``unit`` typical deviations; NaN in the gaps."""
    (distance,) = _by_layer(embedder.run(X, rows), lambda one, f, y: one.surprise(f, y) / unit)
    distance[:, embedder.model.constant] = (-2 * embedder.model.departures(rows)).sqrt()
    return distance if rows.observed is None else distance.masked_fill(rows.observed == 0, math.nan)
