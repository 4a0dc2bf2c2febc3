"""The training rows' posterior, and what follows from it, once a pair is trained."""

from dataclasses import dataclass

import numpy as np
import torch

from ..data.table import Table
from ..inference.fitting import ANCHORS, anchors_of
from ..inference.rows.embed import Embedder
from ..inference.rows.sequences import embedder_for
from ..inference.train import symmetries
from ..lvm import QEPLVMGuide
from ..parts import mixture

#: An axis is active above this relevance: the rows then differ by more than they are uncertain.
ACTIVE_NATS = 0.35
_VIEWED_ROWS = 500


@dataclass(frozen=True)
class Posterior:
    moments: np.ndarray  # [2, N, width]: means and deviations of all of a row's latents
    anchors: np.ndarray  # means, where the search for a new row starts
    axis_order: np.ndarray
    relevance: np.ndarray
    view_relevance: np.ndarray


def relevance(mean: np.ndarray, std: np.ndarray, share: float = 1.0) -> np.ndarray:
    """The mean information, in nats, that a row's posterior holds of each axis."""
    axes = zip(mean.T, std.T, strict=True)
    return np.array([np.log1p(m.var() / share / s**2).mean() / 2 for m, s in axes])


def _moments(guide: QEPLVMGuide, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """With the anchors. Where it is cheap, the last word is ``transform``'s, so the two agree."""
    model, independent = guide.model, guide.model.latents.independent
    if not guide.store.by_row():
        found = np.stack(embedder_for(guide, model.origin[None]).over(table))
        return found, anchors_of(torch.from_numpy(found[0])).numpy()
    seen = torch.from_numpy(~table.empty_rows())
    anchors = anchors_of(guide.loc if independent else guide.loc[seen]).double().cpu()
    if (len(table) <= ANCHORS and model.stock) or not independent:
        found = np.stack(embedder_for(guide, anchors).over(table))
    else:
        found = np.stack([part.cpu().numpy() for part in guide.store.by_axis()], dtype=float)
        np.exp(found[1], out=found[1])
        if model.stock and len(empty := np.flatnonzero(~seen)):
            found[:, empty] = embedder_for(guide, anchors).over(table.subset(empty))
    if independent and model.stock:
        guide.loc.copy_(torch.from_numpy(found[0]))
        guide.log_scale.copy_(torch.from_numpy(found[1])).log_()
    return found, anchors.numpy()


def _by_view(
    guide: QEPLVMGuide, table: Table, views: dict[str, list[int]], *moments: np.ndarray
) -> np.ndarray:
    """[views, axes], for the axes that the views read, over some of the rows that have the view."""
    embedder, outputs = Embedder(guide, guide.model.origin[None]), guide.model.outputs
    index, found = np.arange(0, len(table), -(-len(table) // _VIEWED_ROWS)), []
    for some in (index[part] for part in embedder.blocks(len(index))):
        X, spread = (torch.tensor(part[some]).to(embedder.like) for part in moments)
        matrices = embedder.information(X, spread, table.rows(some, embedder.like))[0]
        found.append(torch.stack(matrices[-len(outputs) :]).diagonal(dim1=-2, dim2=-1))
    information = torch.cat(found, 1)[..., outputs[0].reads].cpu().numpy()
    firsts = [0 if layer.columns is None else int(layer.columns[0]) for layer in outputs]
    totals = [information[np.isin(firsts, own)].sum(0) for own in views.values()]
    return np.array([np.log1p(t).sum(0) / 2 / max(t.any(1).sum(), 1) for t in totals])


@torch.no_grad()
def read(
    guide: QEPLVMGuide, table: Table, views: dict[str, list[int]] | None, mixed: bool
) -> Posterior:
    """This also sorts the pair's axes and, if ``mixed``, learns its mixture prior, where it may."""
    model, top = guide.model, slice(guide.model.n_components)
    (moments, anchors), share = _moments(guide, table), float(guide.typical_share())
    mean, std = moments
    found = relevance(mean[:, top], std[:, top], share)
    order = np.argsort(-found, kind="stable")
    found, by_view = found[order], found[None, order]
    if symmetries.is_free(guide):
        symmetries.reorder(guide, torch.from_numpy(order))
        for part in (mean, std, anchors):
            part[:] = part[:, order]
        order = np.arange(len(order))
    if views:
        axes = np.argsort(-relevance(mean, std)[model.outputs[0].reads]) if model.hidden else order
        by_view = _by_view(guide, table, views, mean, std**2 * share)[:, axes]
    if mixed and model.stock and model.latents.alike:
        some = torch.randperm(len(mean), generator=torch.Generator().manual_seed(0))
        drawn = torch.from_numpy(moments)[:, some[: mixture.MOST_ROWS], top].to(model.origin.device)
        model.latents.learned.value = mixture.learn(drawn[0], drawn[1] ** 2 * share)
    return Posterior(moments, anchors, order, found, by_view)
