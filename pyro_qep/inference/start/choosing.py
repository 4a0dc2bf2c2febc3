"""Trying several starts side by side, so that the bound chooses among them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn import config_context

from ...data.table import Table
from ...lvm import QEPLVMGuide, QEPLVMModel
from ...parts import Rows
from ..train.loop import Trainer
from . import layouts
from .column_weights import weighed
from .views import start_views

_LAPS = (48, 96, 192, 384, 768, 1536)
_LOOK_AHEAD = 4.5  # quarters of the steps so far
_COOLING_GAIN = 1.0  # nats a row
_SPREAD = 0.3  # of the guide at the start, in standard deviations of the noise


@dataclass(eq=False)
class Runner:
    name: str
    n_axes: int
    trainer: Trainer

    def bound(self) -> float:
        return self.trainer.best_bound()

    def cooled(self) -> float:
        return self.bound() + _COOLING_GAIN * self.trainer.schedule.climbing

    def prospect(self) -> float:
        """A hopeful guess at the final bound, from the present pace."""
        history = self.trainer.history[:, 0]
        if not self.trainer.schedule.climbing or len(history) < 8:
            return self.bound()
        earlier, later = np.array_split(history, 4)[-2:]
        return self.cooled() + _LOOK_AHEAD * max(later.mean() - earlier.mean(), 0)


def _entrants(init: Any, model: QEPLVMModel, rows: Rows, seed: int) -> Iterator[tuple[str, Any]]:
    if not isinstance(init, str):
        yield "given", init
        return
    n_axes = model.n_components
    automatic = layouts.automatic(len(rows), n_axes, model.decoder.linear)
    clip = any(layer.likelihood.ignores_odd_cells for layer in model.layers)
    rows = weighed(rows, seed) if any(x.likelihood.refits for x in model.outputs) else rows
    with config_context(transform_output="default"):
        reduced = layouts.prepare(rows, n_axes, clip, seed, model.decoder.interacts)
        names = automatic if init == "auto" else [init]
        found = [layouts.candidates(name, reduced, n_axes, seed) for name in names]
    for named in found:
        yield from named.items()


def race(
    make: Callable[[], Trainer], init: Any, table: Table, seed: int
) -> tuple[Trainer, dict[str, float]]:
    """The winner's trainer, and each start's bound when it left the race or won."""
    outline = make().model
    rows = table.rows(slice(None), outline.origin)
    proxy = outline.start(rows)
    noise = layouts.noise_between_neighbours(proxy)
    runners = []
    for name, points in _entrants(init, outline, proxy, seed):
        trainer = make()
        trainer.model.load_state_dict(outline.state_dict())
        apart = len(outline.views()) > 1 and name != "given" and "prior_mean" not in rows.side
        begin = start_views if apart else QEPLVMGuide.start_at
        begin(trainer.guide, torch.tensor(points).to(rows.values), rows, _SPREAD * noise**0.5)
        trainer.model.start(rows, noise)
        runners.append(Runner(name, points.shape[1], trainer))
    bounds: dict[str, float] = {}
    for lap in _LAPS:
        for runner in runners:
            runner.trainer.run(until=lap)
            bounds[runner.name] = runner.bound()
            if runner.trainer.interrupted:
                best = max(runners, key=Runner.bound).trainer
                best.interrupted = True
                return best, bounds
        runners = _still_in(runners)
        if len(runners) == 1:
            break
    return max(runners, key=Runner.bound).trainer, bounds


def _still_in(runners: list[Runner]) -> list[Runner]:
    """The leader, and those that may yet pass it.

    One lap decides between starts with the same number of axes. Those with other numbers climb at
    other speeds, so they stay while they have hope.
    """
    leader = max(runners, key=Runner.bound)
    close = 1.5 * leader.trainer.schedule.tolerance
    level = [runner for runner in runners if leader.bound() - runner.bound() <= close]
    kept, behind = [max(level, key=Runner.prospect)], [r for r in runners if r not in level]
    for n_axes in sorted({runner.n_axes for runner in behind} - {kept[0].n_axes}):
        rival = max((r for r in behind if r.n_axes == n_axes), key=Runner.prospect)
        if rival.prospect() > leader.cooled() + close:
            kept.append(rival)
    return kept
