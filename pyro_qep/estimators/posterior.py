"""The training rows' posterior, and what follows from it, once a pair is trained."""

import numpy as np
import torch

from ..inference import gauge
from ..inference.embed import Embedder
from ..inference.fitting import ANCHORS, anchors_of
from ..inference.table import Table
from ..parts import mixture
from . import options
from .fitted import Fitted, relevance

_VIEWED_ROWS = 500


def _moments(lvm: Fitted, table: Table) -> np.ndarray:
    """Where it is cheap, the last word is that of ``transform``, so that the two agree."""
    guide, independent = lvm.guide_, lvm.model_.latents.independent
    if lvm.encoder:
        lvm._anchors = lvm.model_.origin[None].double().cpu().numpy()
        mean, std = lvm._for_rows(table)
        lvm._anchors = anchors_of(torch.from_numpy(mean)).numpy()
        return np.stack([mean, std])
    seen = torch.from_numpy(~table.empty_rows())
    lvm._anchors = anchors_of(guide.loc if independent else guide.loc[seen]).double().cpu().numpy()
    if len(table) <= ANCHORS or not independent:
        found = np.stack(lvm._for_rows(table))
    else:
        found = np.stack([part.cpu().numpy() for part in guide.store.by_axis()], dtype=float)
        np.exp(found[1], out=found[1])
        if len(empty := np.flatnonzero(~seen)):
            found[:, empty] = lvm._for_rows(table.subset(empty))
    if independent:
        guide.loc.copy_(torch.from_numpy(found[0]))
        guide.log_scale.copy_(torch.from_numpy(found[1])).log_()
    return found


def _by_view(lvm: Fitted, table: Table, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """[views, axes], for the axes that the views read, over some of the rows that have the view."""
    embedder, outputs = Embedder(lvm.guide_, torch.tensor(lvm._anchors[:1])), lvm.model_.outputs
    index, found = np.arange(0, len(table), -(-len(table) // _VIEWED_ROWS)), []
    for some in (index[part] for part in embedder.blocks(len(index))):
        X, spread = (torch.tensor(part[some]).to(embedder.like) for part in (mean, variance))
        matrices = embedder.information(X, spread, table.rows(some, embedder.like))[0]
        found.append(torch.stack(matrices[-len(outputs) :]).diagonal(dim1=-2, dim2=-1))
    information = torch.cat(found, 1)[..., outputs[0].reads].cpu().numpy()
    firsts = [0 if layer.columns is None else int(layer.columns[0]) for layer in outputs]
    totals = [information[np.isin(firsts, own)].sum(0) for own in lvm._kinds.views.values()]  # type: ignore[union-attr]
    return np.array([np.log1p(t).sum(0) / 2 / max(t.any(1).sum(), 1) for t in totals])


@torch.no_grad()
def read(lvm: Fitted, table: Table) -> None:
    guide, model, top = lvm.guide_, lvm.model_, slice(lvm.model_.n_components)
    lvm._posterior, share = _moments(lvm, table), float(guide.typical_share())
    mean, std = lvm._posterior
    found = relevance(mean[:, top], std[:, top], share)
    order = np.argsort(-found, kind="stable")
    lvm.relevance_ = found[order]
    if gauge.is_free(guide):
        gauge.reorder(guide, torch.from_numpy(order))
        for part in (mean, std, lvm._anchors):
            part[:] = part[:, order]
        order = np.arange(len(order))
    lvm.axis_order_ = order
    lvm._view_relevance, last = lvm.relevance_[None], model.outputs[0].reads
    if lvm._kinds.views:
        axes = np.argsort(-relevance(mean, std)[last]) if model.hidden else order
        lvm._view_relevance = _by_view(lvm, table, mean, std**2 * share)[:, axes]
    if options.wants_mixture(lvm._fitted_with) and model.latents.alike:
        some = torch.randperm(len(mean), generator=torch.Generator().manual_seed(0))
        moments = torch.from_numpy(lvm._posterior)[:, some[: mixture.MOST_ROWS], top]
        moments = moments.to(model.origin.device)
        model.latents.learned.value = mixture.learn(moments[0], moments[1] ** 2 * share)
    lvm._derive()
