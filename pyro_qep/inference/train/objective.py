"""One step's bound: the model's ``forward`` at a draw of X, with each layer's natural step."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...data.rows import Rows
from ...lvm import QEPLVMGuide, evaluate
from ...parts import Layer, Marginal
from ...parts.sites import Reduce, alone


class Bound(NamedTuple):
    """The table's bound is ``rows.scale`` times ``own``, summed over workers, plus ``shared``."""

    own: Tensor
    shared: Tensor
    flattery: Tensor | float  # what a minibatch gained, in ``own``, from being learned first


def natural_bound(
    guide: QEPLVMGuide,
    local: Tensor,
    normal: Tensor,
    rows: Rows,
    rate: float | None = None,
    reduce: Reduce = alone,
) -> Bound:
    """Draw X, take each layer's natural step and keep it, and score the rows.

    For the same draw this has the value and the gradients of ``Trace_ELBO`` on the pair, and a
    test holds it to that.
    """
    (X, log_guide), unlearned = guide.draw(local, normal, rows), {}

    def stepped(layer: Layer, f: Marginal, targets: Rows) -> Marginal:
        after = layer.natural_step(f, targets, rate, reduce)
        layer.adopt(after.inducing)
        return after

    def find(layer: Layer, inputs: Tensor, rows: Rows) -> Marginal:
        f = layer.function(inputs, rows)
        if not layer.collapses:
            return f
        targets = layer.targets(X, rows)
        if rows.scale > 1:
            with torch.no_grad():
                unlearned[layer] = layer.likelihood.expected_log_density(f.detach(), targets).sum()
        return stepped(layer, f, targets)

    run = evaluate(guide.model, X, rows, find=find)
    terms = run.terms()
    for layer, (f, targets) in run.marginals.items():
        if not layer.collapses:
            stepped(layer, f, targets)
    own, shared = terms.pop("X").sum() - log_guide, []
    for term in terms.values():
        if term.dim():
            own = own + term.sum()
        else:
            shared.append(term)
    flattery = sum(terms[x.name].detach().sum() - before for x, before in unlearned.items())
    return Bound(own, sum(shared[1:], shared[0]), flattery)
