"""One step's bound: the pair's parts in turn, or a subclass's own ``forward``."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from pyro import poutine
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from ..lvm import QEPLVMGuide, QEPLVMModel
from ..parts import Rows
from ..parts.sites import Reduce, alone

_PLAIN_FORWARD: Callable[..., Tensor] = QEPLVMModel.forward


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
    model = guide.model
    X, log_guide = guide.draw(local, normal, rows)
    own, shared, flattery = model.latents.log_prior(X, rows), log_guide.new_zeros(()), 0.0
    for layer in model.layers:
        before, targets = layer.at(X, rows)
        early = None if layer.collapses else layer.likelihood.bound(before, targets)
        after = layer.natural_step(before, targets, rate, reduce)
        layer.adopt(after.inducing)
        data, common = early or layer.likelihood.bound(after, targets)
        own, shared = own + data, shared + common
        if rows.scale > 1 and layer.collapses:
            with torch.no_grad():
                flattery += data - layer.likelihood.expected_log_density(before, targets).sum()
    if type(model).forward is not _PLAIN_FORWARD or model._forward_hooks:
        own, shared = _traced(model, X, rows)
    return Bound(own - log_guide, shared, flattery)


def _traced(model: QEPLVMModel, X: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
    """The log densities of the sites inside the plate of rows, and of those outside it."""
    Y = rows.values if rows.observed is None else rows.values / rows.observed
    index = torch.arange(rows.n_table, device=X.device)[rows.index]
    widths = model.latents.widths
    sites = dict(zip(widths, X.split(list(widths.values()), -1), strict=True))
    model.layers.eval()  # Their natural steps are taken.
    try:
        with poutine.block(), poutine.trace() as run, poutine.condition(data=sites):
            side = {
                name: rows.side[name] for name in ("covariates", "exposure") if name in rows.side
            }
            model(Y, None if len(rows) == rows.n_table else index, **side)
    finally:
        model.layers.train()
    run.trace.compute_log_prob()
    own = shared = X.new_zeros((), dtype=torch.float64)
    for name, site in run.trace.nodes.items():
        if site["type"] != "sample" or site_is_subsample(site):
            continue
        if not site["is_observed"]:
            raise ValueError(f"QEPLVM has no guide for the site {name!r}: train by Pyro's SVI")
        if site["scale"] != 1 or any(frame.name == "rows" for frame in site["cond_indep_stack"]):
            own = own + site["log_prob_sum"] * (len(rows) / rows.n_table)
        else:
            shared = shared + site["log_prob_sum"]
    return own, shared
