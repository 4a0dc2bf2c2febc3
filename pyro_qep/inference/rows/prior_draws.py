"""Many draws from the prior, which all rows share, and the few of them that suit each row.

A row with gaps can have a long, bent or scattered posterior, of which laws at its modes miss much.
The pool covers it. A rough likelihood ranks the whole pool by one product, so that the exact one
is needed only at the points that a row picks.
"""

from functools import reduce

import torch
from torch import Tensor

from ...parts import Rows
from ...parts.mixture import Mixture, standard
from .embed import Embedder

_CELLS = 2**18
_MOST_POINTS = 2**12
_PICKS = 64
_MOST_COLUMNS = 128  # With more, a row is placed too sharply for a pool to find it.
_TAILS = 8  # The rough likelihood may be too sure, so it gets the tails (1 + cost / 8)^-4.


class Pool:
    @torch.no_grad()
    def __init__(self, embedder: Embedder) -> None:
        like = embedder.like
        size = min(_MOST_POINTS, _CELLS // _width(embedder))
        generator = torch.Generator(like.device).manual_seed(0)
        self.law: Mixture = embedder.latents.mixture or standard(like)
        self.points = self.law.sample(size, generator)
        self._charts = [x.chart(self.points, held, True) for x, held in embedder.held.items()]

    def __len__(self) -> int:
        return len(self.points)

    def pick(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Points [picks, n, Q], and the log of how often each can be expected among them.

        This is systematic sampling: a sum over the picks, each divided by that, is unbiased for
        the sum over the pool. Capping it near 1 spends few picks on the same point.
        """
        cost = reduce(torch.add, (chart(rows) for chart in self._charts))
        cost = cost.sub_(cost.amin(1, True)).nan_to_num_().clamp_(max=1e30)
        merit = cost.div_(_TAILS).add_(1).reciprocal_().square_().square_()
        for most in (1, 1, _PICKS):
            merit.mul_(_PICKS / merit.sum(1, True)).clamp_(max=most)
        marks = (torch.arange(_PICKS).to(merit) + 0.5).repeat(len(rows), 1)
        index = torch.searchsorted(merit.cumsum(1), marks)
        return self.points[index.T], merit.gather(1, index).log().T


def _width(embedder: Embedder) -> int:
    return sum(held.slopes.size(1) for held in embedder.held.values())


def pool_for(embedder: Embedder) -> Pool | None:
    """None where it would not help: hidden layers and many columns both leave it too thin."""
    return None if embedder.model.hidden or _width(embedder) > _MOST_COLUMNS else Pool(embedder)
