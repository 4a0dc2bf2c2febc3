"""The training rows' posterior, and what follows from it, once a pair is trained."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from ..data.rows import Rows
from ..data.table import Table
from ..inference.fitting import ANCHORS, anchors_of
from ..inference.rows import factors, warps
from ..inference.rows.embed import Embedder
from ..inference.rows.factors import NoiseFactors
from ..inference.rows.sequences import SequenceEmbedder, embedder_for
from ..inference.rows.warps import Warp
from ..inference.train import symmetries
from ..lvm import QEPLVMGuide
from ..parts import mixture

#: An axis is active above this relevance: the rows then differ by more than they are uncertain.
ACTIVE_NATS = 0.35
_VIEWED_ROWS, _FACTOR_CELLS = 500, 2**20


@dataclass(frozen=True)
class Posterior:
    moments: np.ndarray  # [2, N, width]: means and deviations of all of a row's latents
    anchors: np.ndarray  # means, where the search for a new row starts
    axis_order: np.ndarray
    relevance: np.ndarray
    view_relevance: np.ndarray
    warp: Warp | None = None
    factors: NoiseFactors | None = None
    factor_moments: np.ndarray | None = None  # [2, N, m]

    @property
    def n_active(self) -> int:
        return int((self.relevance > ACTIVE_NATS).sum())

    def reordered(self, order: np.ndarray) -> "Posterior":
        own = None if self.factor_moments is None else self.factor_moments[:, order]
        return replace(self, moments=self.moments[:, order], factor_moments=own)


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
    if not independent:
        found = np.stack(SequenceEmbedder(guide, anchors).placed(table))
    elif len(table) <= ANCHORS and model.stock:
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
    if model.permutable:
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


def factor_moments(
    found: NoiseFactors, embedder: Embedder, table: Table, X: np.ndarray
) -> np.ndarray:
    like = embedder.like
    blocks = ((torch.tensor(X[b]).to(like), table.rows(b, like)) for b in embedder.blocks(len(X)))
    return torch.cat([found.at(embedder, *block) for block in blocks], 1).cpu().numpy()


def completed(found: Posterior, guide: QEPLVMGuide, table: Table, noise_axes: bool) -> Posterior:
    """With what the guide leaves out: the rows' joint motions, and the noise's own axes."""
    model, mean = guide.model, found.moments[0]
    if not model.stock or not model.latents.independent or model.hidden:
        return found
    embedder = Embedder(guide, model.origin[None])

    def some(count: int) -> tuple[torch.Tensor, Rows]:
        index = np.arange(0, len(table), -(-len(table) // count))
        return torch.tensor(mean[index]).to(embedder.like), table.rows(index, embedder.like)

    axes = torch.tensor(found.axis_order[: min(found.n_active, warps.MOST_AXES)])
    if len(axes) and not model.latents.side(slice(0)):
        found = replace(found, warp=warps.respond(embedder, *some(warps.MOST_ROWS), axes))
    if noise_axes and model.permutable:
        rows = some(max(_FACTOR_CELLS // table.n_columns, _VIEWED_ROWS))
        if own := factors.learn(embedder, *rows, found.n_active):
            moments = factor_moments(own, embedder, table, mean)
            found = replace(found, factors=own, factor_moments=moments)
    return found
