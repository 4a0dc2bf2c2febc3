"""A whole fit: search on some rows, extend the result to all of them, and train."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from sklearn import config_context
from tqdm.auto import tqdm

from ..data.table import Table
from ..lvm import QEPLVMGuide
from ..progress import progress
from .rows.embed import Embedder
from .start.deep import deepen
from .start.search import Search
from .train.checkpoint import Checkpoint
from .train.loop import Trainer
from .train.workers import Workers

PILOT_ROWS = 1000
ANCHORS = 2000
_MIDDLE_ROWS = 10_000
_LAST_PASSES = 2


@dataclass
class Fitting:
    """``build(table, encoder)`` makes a fresh pair for a table.

    For a deep model, ``shallow(table)`` makes the pair whose fit it starts from.
    """

    build: Callable[[Table, bool], QEPLVMGuide]
    shallow: Callable[[Table], QEPLVMGuide] | None
    init: Any
    encoder: bool
    max_iter: int
    tolerance: float
    batch_size: int
    seed: int
    verbose: bool
    workers: Workers
    checkpoint: Checkpoint | None = None
    start_bounds: dict[str, float] = field(default_factory=dict)

    def _trainer(self, guide: QEPLVMGuide, table: Table, shared: bool = False) -> Trainer:
        return Trainer(
            guide,
            table,
            max_iter=self.max_iter,
            tolerance=self.tolerance,
            batch_size=self.batch_size,
            seed=self.seed,
            workers=self.workers if shared else None,
        )

    @contextmanager
    def run(self, table: Table, warm: QEPLVMGuide | None = None) -> Iterator[Trainer]:
        """Fit from the starts or, given ``warm``, from a pair fitted to other rows.

        Ctrl-C, also in the block that reads the result, leaves a checkpoint to resume from.
        """
        trainer = self._trainer(self.build(table, self.encoder), table, shared=True)
        shown = self.verbose and self.workers.rank == 0
        with progress(shown, desc="searching", unit="step") as bar:
            saved = self.checkpoint and self.checkpoint.read()
            if saved:
                self.start_bounds = saved[0]["start_bounds"]
                trainer.load(saved)
            else:
                self._begin(trainer, table, warm, bar)
            if not trainer.interrupted:
                bar.set_description("fitting")
                trainer.run(after_review=lambda: self._after_review(trainer, bar))
        if trainer.interrupted and self.checkpoint:
            self.checkpoint.write(trainer, start_bounds=self.start_bounds)
        last = trainer.state() if self.checkpoint and self.workers.size == 1 else None
        try:
            trainer.settle()
            trainer.gather()
            trainer.retire(resumable=last is not None)
            yield trainer
        except KeyboardInterrupt:
            if self.checkpoint and last:
                trainer.load(last)
                self.checkpoint.write(trainer, start_bounds=self.start_bounds)
            raise
        if self.checkpoint and not trainer.interrupted:
            self.checkpoint.remove()

    def _after_review(self, trainer: Trainer, bar: tqdm, save: bool = True) -> None:
        schedule = trainer.schedule
        bar.total = None if schedule.climbing else schedule.stop
        bar.set_postfix(bound=f"{trainer.recent_bound():.2f}", refresh=False)
        bar.update(schedule.step - bar.n)
        if save and self.checkpoint:
            self.checkpoint.offer(trainer, start_bounds=self.start_bounds)

    def _begin(self, trainer: Trainer, table: Table, warm: QEPLVMGuide | None, bar: tqdm) -> None:
        order = trainer.model.latents.shuffled(np.random.default_rng(self.seed))
        if warm is None:
            small = len(table) <= ANCHORS
            given = not isinstance(self.init, str)
            index = (
                np.arange(len(table))
                if small or given
                else order[: ANCHORS if self.shallow else PILOT_ROWS]
            )
            whole = len(index) == len(table)
            pilot = self._search(table if whole else table.subset(index), bar)
            trainer.interrupted = pilot.interrupted
            if whole and not self.encoder:
                trainer.load(self.workers.agree(pilot.state()))
                return
            if len(table) > 5 * _MIDDLE_ROWS and not given and not pilot.interrupted:
                pilot.settle(free=False)
                middle = table.subset(np.sort(order[:_MIDDLE_ROWS]))
                warm, pilot = pilot.guide, self._trainer(self.build(middle, False), middle)
                extend(warm, pilot, middle)
            if (self.encoder or pilot.model.n_rows > PILOT_ROWS) and not pilot.interrupted:
                pilot.run(after_review=lambda: self._after_review(pilot, bar, save=False))
            trainer.interrupted = pilot.interrupted
            pilot.settle(free=False)
            warm = pilot.guide
            if pilot.model.n_rows == _MIDDLE_ROWS and pilot.schedule.converged and not self.encoder:
                # So many rows have settled what all rows share. The rest need only their places.
                trainer.schedule.cool(_LAST_PASSES * trainer.batches.per_pass)
        extend(warm, trainer, table)

    @config_context(transform_output="default")
    def _search(self, table: Table, bar: tqdm) -> Trainer:
        def make() -> Trainer:
            guide = self.shallow(table) if self.shallow else self.build(table, False)
            return self._trainer(guide, table)

        search = Search(make, table, self.seed, lambda trainer: bar.update(trainer.schedule.period))
        self.start_bounds = search.bounds
        if self.shallow is None:
            return search.run(self.init)
        first = search.run(self.init if isinstance(self.init, str) else "auto")
        while first.schedule.climbing and not first.interrupted:
            first.run(until=first.schedule.step + first.schedule.period)
        deep = self._trainer(self.build(table, False), table)
        deepen(first, deep, table, self.init)
        deep.interrupted = first.interrupted
        return deep


def anchors_of(means: torch.Tensor) -> torch.Tensor:
    if len(means) <= ANCHORS:
        return means.detach().clone()
    return means.detach()[np.random.default_rng(0).choice(len(means), ANCHORS, replace=False)]


@torch.no_grad()
def extend(fitted: QEPLVMGuide, trainer: Trainer, table: Table) -> None:
    """Start ``trainer``'s pair from a settled pair with a stored guide, fitted to other rows."""
    guide, model, workers = trainer.guide, trainer.model, trainer.workers
    learned = {name for name, _ in fitted.model.named_parameters()}
    state = fitted.model.state_dict()
    state = {n: part for n, part in state.items() if n in learned or not n.startswith("latents.")}
    model.load_state_dict(workers.agree(state), strict=False)
    guide.q.load_state_dict(workers.agree(fitted.q.state_dict()))
    embedder = Embedder(guide, workers.agree(anchors_of(fitted.loc)))
    for index in guide.store.teaching(workers.shard(len(table)), len(table)):
        parts = (table.rows(index[part], embedder.like) for part in embedder.blocks(len(index)))
        local = torch.cat([embedder.place(rows) for rows in parts])
        guide.store.assign(table.rows(index, model.origin), local.to(model.origin))
