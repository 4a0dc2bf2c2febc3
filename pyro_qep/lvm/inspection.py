"""Finding out, by running it, what may be assumed of a model."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ..data.rows import EXTRA, Rows
from ..parts.draws import normal_points
from ..parts.effects import APART, TURN
from ..parts.prior import RowPrior
from .evaluation import Run, evaluate, rest_kernels
from .model import QEPLVMModel
from .own import bijection, median


def find_latents(model: QEPLVMModel, rows: Rows) -> None:
    """Give a guide to each site that has no data in these few training rows.

    A site belongs to the rows if it grows with them.
    """
    with _naming(model):
        first, second = (_unguided(model, rows[:count]) for count in (2, 3))
    by_row = {}
    for name, site in second.items():
        start = _start(name, site, model.origin.device)
        fewer = first[name]["value"].shape
        if fewer == site["value"].shape:
            if any(
                plate.size != (plate.full_size or plate.size) for plate in site["cond_indep_stack"]
            ):
                raise ValueError(f"the latent site {name!r} is subsampled, but not by the rows")
            model.own.declare(name, start)
        elif fewer[1:] == site["value"].shape[1:] and fewer[0] == 2:
            by_row[name] = start.mean(0)
        else:
            raise ValueError(f"the latent site {name!r} must have the rows as its first dimension")
    for name in by_row:
        if model.hidden or not model.latents.independent or model.coupling == "joint":
            raise ValueError(
                f"the latent site {name!r} has a value for each row, which cannot go with hidden, "
                "time or coupling='joint'"
            )
    model.widen(by_row)
    rest_kernels(model, rows)


def _unguided(model: QEPLVMModel, rows: Rows) -> dict[str, Any]:
    X = normal_points(len(rows), len(model.origin)).to(rows.values)
    generator = torch.Generator(X.device)
    return evaluate(model, X, rows, APART, generator=generator).unguided


def _start(name: str, site: Any, device: torch.device) -> Tensor:
    try:
        bijection(site["fn"])
    except NotImplementedError:
        raise ValueError(
            f"the site {name!r} has no data, and is not continuous, so QEPLVM has no guide for it: "
            "pass its values in extra, sum it out, or train the pair by Pyro's SVI"
        ) from None
    return median(site["fn"], device)


@torch.enable_grad()
def inspect(model: QEPLVMModel, rows: Rows) -> list[str]:
    """Set ``stock`` from a few training rows, and say what is amiss.

    A model is stock if X has the built-in prior, goes to the layers as it is, and no other site
    looks at it or at the mappings' metric. This run also declares each ``pyro.param``.
    """
    X = normal_points(len(rows), len(model.origin)).to(rows.values).requires_grad_()
    _check_new_rows(model, X, rows)
    run = evaluate(model, X, rows, APART)
    notes = []
    metric = [p for n, p in model.layers.named_parameters() if "inducing" in n or "lengths" in n]
    as_it_is = _is_one(run.sites["X"]["scale"]) and run.sites["X"]["mask"] is None
    model.stock = isinstance(run.prior, RowPrior) and as_it_is
    model.stock &= all(torch.equal(seen, X[:, : seen.size(1)]) for seen in run.inputs.values())
    _check_used(run)
    terms, watched = run.terms(run.own), [X, *(p for p in metric if p.requires_grad)]
    for name, term in terms.items():
        if not term.requires_grad:
            continue
        slopes = torch.autograd.grad(term.sum(), watched, retain_graph=True, allow_unused=True)
        model.stock &= all(slope is None for slope in slopes)
        if slopes[0] is not None and not term.dim():
            notes.append(
                f"The site {name!r} is one number for all rows, so new rows leave it out and a "
                "minibatch does not scale it. Give it one term for each row."
            )
    return notes


def _check_used(run: Run) -> None:
    """A latent site that no other looks at is more likely one whose data was forgotten."""
    for name, guided in run.guided.items():
        if not guided.by_row:
            continue
        others = [term.sum() for other, term in run.terms().items() if other != name]
        others = [term for term in others if term.requires_grad]
        if (
            torch.autograd.grad(others, guided.value, retain_graph=True, allow_unused=True)[0]
            is None
        ):
            raise ValueError(
                f"the site {name!r} has no data, and no other site depends on it: pass its values "
                "in extra"
            )


def _is_one(scale: float | torch.Tensor) -> bool:
    return not isinstance(scale, torch.Tensor) and scale == 1


def _check_new_rows(model: QEPLVMModel, X: torch.Tensor, rows: Rows) -> None:
    side = {n: part for n, part in rows.side.items() if n != "index" and not n.startswith(EXTRA)}
    with _naming(model):
        evaluate(model, X, Rows(rows.values, rows.observed, side), APART).by_row()


@contextmanager
def _naming(model: QEPLVMModel) -> Iterator[None]:
    """Say what a user's ``forward`` must do, if it fails on other rows than the whole table."""
    try:
        with TURN, warnings.catch_warnings(action="ignore"):
            yield
    except (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as e:
        if model.plain:
            raise
        raise ValueError(
            f"{type(model).__name__}.forward fails on new rows ({e!r:.120}). Pass each row's own "
            "data as fit(..., extra=), and let forward do without it."
        ) from e
