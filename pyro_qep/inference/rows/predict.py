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
from ...parts import Layer, Likelihood, Marginal
from ...parts.draws import normal_like, normal_points, seeded
from ...parts.effects import APART
from ...parts.inducing import Inducing
from ...parts.layer import BoundedRows
from .embed import Embedder, RowPosterior
from .integrals import Integral

_DEEP_DRAWS = 8
_CANDIDATES = 4096  # draws from the prior, at least, where a user's sites reweigh them
Task = Callable[[Likelihood, Marginal, Rows], Any]


def _by_layer(run: Run, task: Task) -> list[Tensor]:
    """One or more tables [..., n, D], from what ``task`` makes of each layer's columns."""
    marginals = run.marginals
    found = [task(layer.likelihood, *marginals[layer]) for layer in run.model.outputs]
    tuples = [parts if isinstance(parts, tuple) else (parts,) for parts in found]
    return [run.model.join(list(parts)) for parts in zip(*tuples, strict=True)]


def _from_the_top(model: QEPLVMModel, X: Tensor, side: dict[str, Tensor], hidden: Task) -> Run:
    """A run on rows yet to be drawn. Each hidden layer's value is what ``hidden`` makes of it."""
    rows = Rows.unknown(X, len(X), model.n_columns, side)
    return evaluate(model, X, rows, APART, fill=lambda law: hidden(law.likelihood, law.f, law.rows))


@torch.no_grad()
def decode(model: QEPLVMModel, X: Tensor, side: dict[str, Tensor]) -> list[Tensor]:
    """Each cell's mean at X, and its variance over the mappings.

    The mean follows the hidden layers' means. Their doubt enters the variance by fixed draws.
    """

    def decoded(normal: Tensor) -> list[Tensor]:
        def hidden(likelihood: Likelihood, f: Marginal, rows: Rows) -> Tensor:
            mean, variance = likelihood.decode(f, rows)
            return mean + variance.sqrt() * normal[: mean.size(-1)].to(mean)

        return _by_layer(_from_the_top(model, X, side, hidden), lambda one, *f: one.decode(*f))

    mean, variance = decoded(torch.zeros_like(model.origin))
    for normal in normal_points(_DEEP_DRAWS, len(model.origin)) if model.hidden else ():
        variance = variance + (decoded(normal)[0] - mean).square() / _DEEP_DRAWS
    return [mean, variance]


@torch.no_grad()
def latents(model: QEPLVMModel, count: int, generator: torch.Generator) -> Tensor:
    """New rows' X. Where the model is not stock, its prior's draws are resampled by its sites."""
    if model.stock:
        return model.latents.sample(count, generator)
    like, size = model.origin.double(), max(2 * count, _CANDIDATES)

    def drawn(law: Any) -> Tensor:
        law = law if isinstance(law, BoundedRows) else law.expand(torch.Size([size]))
        return law.sample().to(like)

    with seeded(generator, like.device):
        side = model.latents.side(torch.randint(model.n_rows, (size,), device=like.device))
        rows = Rows.unknown(like, size, model.n_columns, side)
        run = evaluate(model, like.new_zeros(size, 0), rows, APART, fill=drawn)
        if not isinstance(logs := run.by_row(run.own), Tensor):
            return run.latents["X"][:count]
        return run.latents["X"][torch.multinomial(logs.softmax(0), count, replacement=True)]


@torch.no_grad()
def generate(model: QEPLVMModel, X: Tensor, generator: torch.Generator) -> Tensor:
    def drawn(likelihood: Likelihood, f: Marginal, rows: Rows) -> Tensor:
        return likelihood.generate(f, rows, generator)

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
        found.append(getattr(layer.likelihood, method)(draws, first[layer][1]))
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
        parts.append(layer.likelihood.complete(f, targets, generator))
    return embedder.model.join(parts)


@torch.no_grad()
def surprise(embedder: Embedder, rows: Rows, found: RowPosterior) -> Tensor:
    """Each cell's distance from its fit, in typical deviations of a cell; NaN in the gaps."""
    (distance,) = _by_layer(embedder.run(found.mean, rows), lambda one, f, y: one.surprise(f, y))
    distance[:, embedder.model.constant] = (-2 * embedder.model.departures(rows)).sqrt()
    return distance if rows.observed is None else distance.masked_fill(rows.observed == 0, math.nan)
