"""The search for the best optimum, by the moves that gradient steps cannot make."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ...data.table import Table
from ...lvm import QEPLVMGuide, evaluate
from ...parts import Rows
from ..rows.relevance import ACTIVE_NATS, relevance
from ..train.loop import Trainer
from . import layouts
from .column_weights import weighed
from .views import start_views

_TRIAL = 24  # steps that every start gets
_GROWN = 96  # passes, by which full noise has taken most of what it will
_LEVEL = 2e-3  # nats a cell: level enough to judge. ``tol`` says how long the winner goes on.
_SPREAD = 0.3  # of the guide at the start, in standard deviations of the noise
_WEAK = 1.75  # nats: such an axis tells apart fewer than six groups of rows
_HOPE = 4  # periods at its present pace, within which a fit must be able to make up for an axis
_OFF = 1000  # times the shortest lengthscale


class Search:
    """Grow the best start, drop its spare axes, and let a layout in fewer axes challenge it.

    ``make`` gives a fresh trainer for ``table``, and ``tick`` is called at its reviews.
    """

    def __init__(
        self,
        make: Callable[[], Trainer],
        table: Table,
        seed: int,
        tick: Callable[[Trainer], None],
    ) -> None:
        self.make = make
        self.seed = seed
        self.tick = tick
        self.best = make()
        self.outline = self.best.model
        self.rows = table.rows(slice(None), self.outline.origin)
        self.proxy = self.outline.start(self.rows)
        self.noise = layouts.noise_between_neighbours(self.proxy)
        self.bounds: dict[str, float] = {}  # of each start, when it was judged

    def run(self, init: str | np.ndarray) -> Trainer:
        """The best trainer, with the end of its training still to come."""
        asked = self.best.schedule.tolerance
        try:
            if isinstance(init, str):
                self._search(init)
            else:
                self._try("given", init)
        except KeyboardInterrupt:
            if self.best.model is self.outline:  # Nothing has been started.
                raise
            self.best.interrupted = True
        self.best.aim(asked)
        return self.best

    def _search(self, init: str) -> None:
        model = self.outline
        automatic = layouts.automatic(len(self.rows), model.n_components, model.decoder.linear)
        names = automatic if init == "auto" else [init]
        refits = any(layer.likelihood.refits for layer in model.outputs)
        reduced = self._reduced(weighed(self.proxy, self.seed) if refits else self.proxy)
        for name in names:
            self._try(name, layouts.candidate(name, reduced, model.n_components, self.seed))
        trained = all(p.requires_grad for x in model.layers for p in x.mapping.parameters())
        drops = names == automatic and model.permutable and trained
        if drops or "isomap" in names:
            self._grow(self.best)
        refused = drops and self._drop_axes(self.best)
        if "isomap" in names:
            self._lay_out_again(reduced)
        if drops and not refused:  # Under full noise, an axis can fade late.
            self._grow(self.best, math.inf)
            self._drop_axes(self.best)

    def _reduced(self, rows: Rows) -> np.ndarray:
        model = self.outline
        clip = any(layer.likelihood.ignores_odd_cells for layer in model.layers)
        return layouts.prepare(rows, model.n_components, clip, self.seed, model.decoder.interacts)

    def _started(self, points: np.ndarray, given: bool = False) -> Trainer:
        trainer = self.make()
        rows = self.rows
        trainer.aim(0)
        trainer.model.load_state_dict(self.outline.state_dict())
        apart = len(self.outline.views()) > 1 and not given and "prior_mean" not in rows.side
        begin = start_views if apart else QEPLVMGuide.start_at
        begin(trainer.guide, torch.tensor(points).to(rows.values), rows, _SPREAD * self.noise**0.5)
        trainer.model.start(rows, self.noise)
        return trainer

    def _train(self, trainer: Trainer, steps: int | None = None) -> float:
        """Go on for some steps, by default a period, and give the bound reached."""
        schedule = trainer.schedule
        trainer.run(schedule.step + (steps or schedule.period), lambda: self.tick(trainer))
        if trainer.interrupted:
            raise KeyboardInterrupt
        return trainer.recent_bound()

    def _try(self, name: str, points: np.ndarray) -> None:
        trainer = self._started(points, name == "given")
        if not self.bounds:
            self.best = trainer
        self.bounds[name] = self._train(trainer, _TRIAL)
        self.best = max(self.best, trainer, key=Trainer.recent_bound)

    def _grow(self, trainer: Trainer, passes: float = _GROWN) -> None:
        """Train until the bound levels off. Under full noise, drops get there sooner."""
        trainer.aim(_LEVEL * max(self.outline.n_columns, 100))
        while trainer.schedule.climbing:
            grown = trainer.schedule.step >= passes * trainer.batches.per_pass
            if grown and trainer.model.noise_kind() == "full":
                return
            self._train(trainer)

    def _drop_axes(self, trainer: Trainer) -> bool:
        """Switch off the weakest axis, again and again, and keep the best fit on the way.

        The bound charges an axis for its loadings, but not the noise that takes its place. So
        each axis that goes must gain their price: Akaike's under full noise, which gives the axis
        back as a factor, and otherwise Schwarz's. A fit whose noise turns full has lost structure.

        :return: whether a weak axis is left, which had to stay.
        """
        if not _weak(trainer).any():
            return False
        model = trainer.model
        full = model.noise_kind() == "full"
        price = model.n_columns / model.n_rows * (1 if full else math.log(model.n_rows) / 2)
        trainer.aim(0)
        kept = trainer.state()
        bar = trainer.recent_bound()
        try:
            while (weak := _weak(trainer)).any() and trainer.schedule.climbing:
                _switch_off(trainer, weak)
                trainer.aim(0)  # The earlier best had that axis.
                bar += price
                bound = self._train(trainer)
                before = -math.inf  # Full noise is slow to take an axis's place.
                while full and 0 < bar - bound < _HOPE * (bound - before):
                    before = bound
                    bound = self._train(trainer)
                if bound < bar - 2 * price or full != (model.noise_kind() == "full"):
                    break
                if bound > bar:
                    kept = trainer.state()
                    bar = bound
        finally:
            trainer.load(kept)
        return bool(_weak(trainer).any())

    def _lay_out_again(self, reduced: np.ndarray) -> None:
        """Decoded rows have no noise to blur a fold. With no axis to spare, they lack signal."""
        most = int((_relevance(self.best) > ACTIVE_NATS).sum())
        if most < self.outline.n_components:
            most -= 1
            reduced = self._reduced(_decoded(self.best.guide, self.rows))
        points = layouts.unrolled(reduced, most, self.seed)
        if points is None:
            return
        rival = self._started(points)
        self._grow(rival)
        self.bounds[f"isomap-{points.shape[1]}"] = rival.recent_bound()
        self.best = max(self.best, rival, key=Trainer.recent_bound)


@torch.no_grad()
def _relevance(trainer: Trainer) -> Tensor:
    loc, log_scale = (part.cpu() for part in trainer.guide.store.by_axis())
    share = float(trainer.guide.typical_share())
    return torch.from_numpy(relevance(loc.numpy(), log_scale.exp().numpy(), share))


def _weak(trainer: Trainer) -> Tensor:
    """The weakest active axis and those below it, or none if it is not weak."""
    nats = _relevance(trainer)
    least = nats.masked_fill(nats <= ACTIVE_NATS, math.inf).min()
    return (nats <= least) & (nats > ACTIVE_NATS / 3) & (least < _WEAK)


@torch.no_grad()
def _switch_off(trainer: Trainer, axes: Tensor) -> None:
    for part in trainer.guide.store.by_axis():
        part[:, axes] = 0
    for layer in trainer.model.layers:
        logs = layer.mapping.by_axis()[1]
        logs[axes] = logs.min() + math.log(_OFF)
    trainer.survey.mend()


@torch.no_grad()
def _decoded(guide: QEPLVMGuide, rows: Rows) -> Rows:
    """The mapping's means at the rows' own, in units of the noise."""
    local = guide.locals(rows)
    X = guide.draw(local, torch.zeros_like(local.chunk(2, -1)[0]), rows)[0]
    parts = []
    for layer, (f, _) in evaluate(guide.model, X, rows).marginals.items():
        gain = layer.likelihood.gain
        parts.append(f.mean if gain is None else f.mean * gain.sqrt().to(X))
    return rows.holding(torch.cat(parts, -1), None)
