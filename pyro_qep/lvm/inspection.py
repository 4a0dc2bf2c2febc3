"""Finding out, by running it, what may be assumed of a model."""

import warnings

import torch

from ..data.rows import EXTRA, Rows
from ..parts.draws import normal_points
from ..parts.effects import APART, TURN
from ..parts.prior import RowPrior
from .evaluation import evaluate
from .model import QEPLVMModel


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


def _is_one(scale: float | torch.Tensor) -> bool:
    return not isinstance(scale, torch.Tensor) and scale == 1


def _check_new_rows(model: QEPLVMModel, X: torch.Tensor, rows: Rows) -> None:
    side = {n: part for n, part in rows.side.items() if n != "index" and not n.startswith(EXTRA)}
    try:
        with TURN, warnings.catch_warnings(action="ignore"):
            evaluate(model, X, Rows(rows.values, rows.observed, side), APART).by_row()
    except (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as e:
        if model.plain:
            raise
        raise ValueError(
            f"{type(model).__name__}.forward fails on new rows ({e!r:.120}). Pass each row's own "
            "data as fit(..., extra=), and let forward do without it."
        ) from e
