"""The training rows' posterior, and what follows from it, once a pair is trained."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from ..data.rows import Rows
from ..data.table import Table
from ..inference.rows import factors, predict, warps
from ..inference.rows.embed import Embedder
from ..inference.rows.factors import NoiseFactors
from ..inference.rows.relevance import ACTIVE_NATS, relevance
from ..inference.rows.warps import Warp
from ..inference.train import symmetries
from ..lvm import QEPLVMGuide
from ..parts import mixture
from .placing import training_moments
from .schema import Schema
from .settings import Settings

_VIEWED_ROWS = 500
_SAMPLED_CELLS = 2**20


@dataclass(frozen=True)
class Posterior:
    moments: np.ndarray  # [2, N, width]: means and deviations of all of a row's latents
    anchors: np.ndarray  # means, where the search for a new row starts
    axis_order: np.ndarray
    relevance: np.ndarray
    view_relevance: np.ndarray
    misfit: np.ndarray  # the median row's root mean square surprise
    warp: Warp | None = None
    factors: NoiseFactors | None = None
    factor_moments: np.ndarray | None = None  # [2, N, m]

    @property
    def n_active(self) -> int:
        return int((self.relevance > ACTIVE_NATS).sum())

    @property
    def n_factors(self) -> int:
        return 0 if self.factors is None else len(self.factors.variances)

    def taken(self, index: np.ndarray) -> Self:
        own = None if self.factor_moments is None else self.factor_moments[:, index]
        return replace(self, moments=self.moments[:, index], factor_moments=own)


def _spaced(table: Table, count: int) -> np.ndarray:
    return np.arange(0, len(table), -(-len(table) // count))


def _sample(table: Table) -> np.ndarray:
    return _spaced(table, max(_SAMPLED_CELLS // table.n_columns, _VIEWED_ROWS))


def _viewed(
    embedder: Embedder, table: Table, *moments: np.ndarray
) -> Iterator[tuple[Rows, list[torch.Tensor]]]:
    """Some evenly spaced rows with their moments, a block at a time."""
    index = _spaced(table, _VIEWED_ROWS)
    for some in (index[part] for part in embedder.blocks(len(index))):
        own = [torch.tensor(part[some]).to(embedder.like) for part in moments]
        yield table.rows(some, embedder.like), own


def signs(loadings: np.ndarray) -> np.ndarray:
    """Those that make the largest entry of each line positive, as scikit-learn's PCA does."""
    largest = loadings[np.arange(len(loadings)), np.abs(loadings).argmax(1)]
    return np.where(largest < 0, -1.0, 1.0)


@torch.no_grad()
def read(guide: QEPLVMGuide, table: Table, schema: Schema, settings: Settings) -> Posterior:
    """Where it may, this also sorts and mirrors the pair's axes, and learns its mixture prior."""
    model = guide.model
    top = slice(model.n_components)
    share = float(guide.typical_share())
    moments, anchors = training_moments(guide, table)
    mean, std = moments
    if model.mirrorable:
        some = _sample(table)
        cells = (table.subset(some).cells - schema.center) / schema.units
        points = mean[some, top] - mean[some, top].mean(0)
        flips = signs(points.T @ np.ma.masked_invalid(cells).anom(0).filled(0))
        guide.mirror(torch.from_numpy(flips))
        mean[:, top] *= flips
        anchors[:, top] *= flips
    nats = relevance(mean[:, top], std[:, top], share)
    order = np.argsort(-nats, kind="stable")
    nats = nats[order]
    if model.permutable:
        symmetries.reorder(guide, torch.from_numpy(order))
        for part in (mean, std, anchors):
            part[:] = part[:, order]
        order = np.arange(len(order))
    by_view = nats[None]
    if schema.columns.views:
        below = np.argsort(-relevance(mean, std)[model.outputs[0].reads])
        by_view = _by_view(guide, table, schema.columns.views, mean, std**2 * share)
        by_view = by_view[:, below if settings["hidden"] else order]
    if settings["latent_prior"] != "standard" and model.takes_mixture:
        shuffled = torch.randperm(len(mean), generator=torch.Generator().manual_seed(0))
        drawn = torch.from_numpy(moments)[:, shuffled[: mixture.MOST_ROWS], top]
        drawn = drawn.to(model.origin.device)
        model.latents.learned.value = mixture.learn(drawn[0], drawn[1] ** 2 * share)
    found = Posterior(moments, anchors, order, nats, by_view, _misfit(guide, table, mean))
    if not model.rowwise or settings["hidden"]:
        return found
    wanted = settings["noise_axes"] and settings.noise in ("auto", "full")
    return _completed(found, guide, table, wanted)


def _misfit(guide: QEPLVMGuide, table: Table, mean: np.ndarray) -> np.ndarray:
    """It is under 1 where latents take up much of the noise, or the noise is at its floor."""
    embedder = Embedder(guide, guide.model.origin[None])
    found = []
    for rows, (X,) in _viewed(embedder, table, mean):
        cells = predict.surprise(embedder, rows, X)
        found.append(cells.square().nanmean(1).sqrt())
    middle = float(torch.cat(found).nanmedian())
    return np.array(middle if middle > 0 else 1.0)


def _by_view(
    guide: QEPLVMGuide, table: Table, views: dict[str, list[int]], *moments: np.ndarray
) -> np.ndarray:
    """[views, axes], for the axes that the views read, over some of the rows that have the view."""
    embedder = Embedder(guide, guide.model.origin[None])
    outputs = guide.model.outputs
    found = []
    for rows, (X, spread) in _viewed(embedder, table, *moments):
        matrices = embedder.information(X, spread, rows)[0]
        found.append(torch.stack(matrices[-len(outputs) :]).diagonal(dim1=-2, dim2=-1))
    information = torch.cat(found, 1)[..., outputs[0].reads].cpu().numpy()
    firsts = [0 if layer.columns is None else int(layer.columns[0]) for layer in outputs]
    totals = [information[np.isin(firsts, own)].sum(0) for own in views.values()]
    return np.array([np.log1p(t).sum(0) / 2 / max(t.any(1).sum(), 1) for t in totals])


def factor_moments(
    found: NoiseFactors, embedder: Embedder, table: Table, X: np.ndarray
) -> np.ndarray:
    like = embedder.like
    blocks = ((torch.tensor(X[b]).to(like), table.rows(b, like)) for b in embedder.blocks(len(X)))
    return torch.cat([found.at(embedder, *block) for block in blocks], 1).cpu().numpy()


def _completed(found: Posterior, guide: QEPLVMGuide, table: Table, noise_axes: bool) -> Posterior:
    """With what the guide leaves out: the rows' joint motions, and the noise's own axes."""
    model = guide.model
    mean = found.moments[0]
    embedder = Embedder(guide, model.origin[None])

    def at(index: np.ndarray) -> tuple[torch.Tensor, Rows]:
        return torch.tensor(mean[index]).to(embedder.like), table.rows(index, embedder.like)

    axes = torch.tensor(found.axis_order[: min(found.n_active, warps.MOST_AXES)])
    if len(axes) and not model.latents.side(slice(0)):
        warp = warps.respond(embedder, *at(_spaced(table, warps.MOST_ROWS)), axes)
        found = replace(found, warp=warp)
    if not noise_axes or not model.permutable:
        return found
    own = factors.learn(embedder, *at(_sample(table)), found.n_active)
    if own is None:
        return found
    flips = torch.from_numpy(signs(own.loadings.numpy()))[:, None]
    own = replace(own, loadings=own.loadings * flips, weights=own.weights * flips)
    return replace(found, factors=own, factor_moments=factor_moments(own, embedder, table, mean))
