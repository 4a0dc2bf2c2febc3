"""Long steps along smooth bends of the whole cloud of rows.

A row on its own is held fast by the mapping, so its steps are as short as its spread. When its
neighbours move with it the mapping follows, and the bound is far flatter. Those joint motions are
the slow part of a fit, and a Newton step for each row on its own does not hasten them.
"""

import torch
from torch import Tensor

from ...lvm import QEPLVMGuide
from .workers import Workers

_RATE = 6.0  # spreads, over all rows together
_MOMENTUM = 0.85
_MEMORY = 0.9
_SHYNESS = 5  # Where the prior holds an axis, its bends are no flatter than its rows.
MOST_BENDS = 50  #: With fewer rows than this, a bend can move each row on its own.
_RENEW_EVERY = 6  # steps
_FROM = 12  # steps. Bending rows that are not yet in order can fold them.


class Bends:
    """Adam on the rows' means, along the leading left singular vectors of k(X, Z).

    Every step must see all rows. The momentum is kept by row, so it outlasts a change of the
    vectors, and the gradient's size is kept by their rank.
    """

    def __init__(self, guide: QEPLVMGuide, workers: Workers) -> None:
        self.layer = guide.model.layers[-1]
        self.own = workers.shard(guide.model.n_rows)
        self.reduce = workers.reduce
        self.loc, self.log_scale = guide.store.by_row()
        size = min(len(self.layer.mapping.inducing), MOST_BENDS)
        self.first = torch.zeros_like(self.loc)
        self.second = self.loc.new_ones(size, self.loc.size(1))
        self.basis: Tensor | None = None

    def _smoothest(self) -> Tensor:
        """Orthonormal columns, [n, bends], of which this worker has its own rows."""
        features = self.layer.mapping.cross(self.loc[self.own, self.layer.reads]).double()
        (gram,) = self.reduce([features.T @ features])
        values, vectors = torch.linalg.eigh(gram)
        vectors = vectors * (values.clamp(min=0) + 1e-10 * values[-1] + 1e-100).rsqrt()
        return (features @ vectors.flip(1)[:, : len(self.second)]).to(self.loc)

    @torch.no_grad()
    def step(self, gradient: Tensor, factor: float, count: int) -> None:
        """:param gradient: of the bound in this worker's means."""
        if count < _FROM:
            return
        if self.basis is None or count % _RENEW_EVERY == 0:
            self.basis = self._smoothest()
        basis = self.basis
        loc = self.loc[self.own]
        first = self.first[self.own].lerp_(gradient, 1 - _MOMENTUM)
        inverses = self.log_scale[self.own].neg().exp().sum(0)
        pulls = basis.T @ torch.cat([gradient, first], 1)
        inverses, squares, pulls = self.reduce([inverses, loc.square().sum(0), pulls])
        now, lately = pulls.chunk(2, 1)
        spread = len(self.loc) / inverses
        self.second.lerp_((now * spread).square(), 1 - _MEMORY)
        # A bend's curvature is the prior's, which this measures, and a little of the rows' own.
        doubt = spread.square() / (squares / len(self.loc) + spread.square())
        rate = (1 - doubt) / (1 / _RATE + _SHYNESS * doubt)
        move = lately * (rate * spread.square()) * (self.second + 1e-3).rsqrt()
        loc.addmm_(basis, move, alpha=factor)
