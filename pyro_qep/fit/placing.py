"""Where the training rows lie, once a pair is trained."""

import numpy as np
import torch

from ..data.table import Table
from ..inference.fitting import ANCHORS, anchors_of
from ..inference.rows.sequences import embedder_for
from ..lvm import QEPLVMGuide


def training_moments(guide: QEPLVMGuide, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Means and deviations, [2, N, width], and the anchors.

    Where it is cheap, the last word is ``transform``'s, so that the two agree.
    """
    model = guide.model
    if not guide.store.by_row():
        found = np.stack(embedder_for(guide, model.origin[None]).over(table))
        return found, anchors_of(torch.from_numpy(found[0])).numpy()
    empty = table.empty_rows()
    anchors = anchors_of(guide.loc[torch.from_numpy(~empty)]).double().cpu()
    embedder = embedder_for(guide, anchors)
    if embedder.ties_rows or (len(table) <= ANCHORS and model.rowwise):
        found = np.stack(embedder.placed(table))
    else:
        found = np.stack([part.cpu().numpy() for part in guide.store.by_axis()], dtype=float)
        np.exp(found[1], out=found[1])
        if model.rowwise and empty.any():
            found[:, empty] = embedder.over(table.subset(np.flatnonzero(empty)))
    if model.rowwise:
        guide.loc.copy_(torch.from_numpy(found[0]))
        guide.log_scale.copy_(torch.from_numpy(found[1])).log_()
    return found, anchors.numpy()
