"""The training loop of the sparse pair."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...data.table import Table
from ...lvm import QEPLVMGuide
from ...parts.layer import REFIT_FROM
from ..rows.sequences import SequenceEmbedder
from . import symmetries
from .batches import Batches
from .bends import MOST_BENDS, Bends
from .closed_forms import Survey
from .objective import natural_bound
from .optimisers import RowAdam, SharedAdam
from .schedule import Schedule
from .workers import Workers

_RECOVERIES, _MANY_ROWS = 3, 100_000
_COOLING_ROWS, _COOLING_PASSES, _MOST_COOLING = 120_000, 36, 1800
_QUIET_ROWS = 20_000  # A minibatch so large needs no shorter steps than the whole table.
_REFIT_EVERY = 6  # steps
_REFITS_A_PASS = 8  # at most
_REFIT_ROWS, _LAST_REFIT_ROWS = 1000, 8000
_PERIOD = 12  # steps between reviews, at least
_WINDOW = 24  # passes
_SHARPEST = 1e6  # a row's ``sharpness`` in float32. At ten times this, a fit loses nats.
_ADAPT_EVERY = 16  # steps, which together cost about as much as one adaptation
State = tuple[dict[str, Any], dict[str, Tensor]]


class FitError(RuntimeError):
    """The fit cannot go on."""


class Trainer:
    """Only ``_review`` reads values back from the device; ``step`` never waits for it."""

    def __init__(
        self,
        guide: QEPLVMGuide,
        table: Table,
        *,
        max_iter: int,
        tolerance: float,
        batch_size: int,
        seed: int,
        workers: Workers | None = None,
    ) -> None:
        self.guide, self.model, self.workers = guide, guide.model, workers or Workers()
        self.pair = nn.ModuleDict({"model": self.model, "guide": guide})
        self.batches = Batches(table, batch_size, self.model.latents, seed, self.workers)
        per_pass = self.batches.per_pass
        period = per_pass * math.ceil(_PERIOD / per_pass)
        # The fewer the rows, the noisier a step and the more a slow cooling gains.
        most = min(_COOLING_PASSES * per_pass**2, _MOST_COOLING)
        cooling = max(period, min(_COOLING_ROWS // min(batch_size, len(table)), most))
        self.schedule = Schedule(max_iter, tolerance, period, cooling, window=_WINDOW * per_pass)
        self.pace = min(1.0, max(1 / per_pass, batch_size / _QUIET_ROWS)) ** 0.5
        self.refit_every = _REFIT_EVERY * max(1, min(len(table), _REFIT_ROWS) // (4 * batch_size))
        self.refit_every *= min(1 + table.n_columns // 200, 3)
        self.refit_every = max(self.refit_every, per_pass // _REFITS_A_PASS)
        self.survey = Survey(guide, self.batches, self.workers)
        by_row = guide.store.by_row()
        self.row_optimiser = RowAdam(by_row[0], by_row[1], per_pass) if by_row else None
        bends = by_row and per_pass == 1 and len(table) >= MOST_BENDS
        self.bends = Bends(guide, self.workers) if bends else None
        self.optimiser = SharedAdam(self.pair, by_row)
        self._history = self.model.origin.double().new_zeros(0, 2)  # [steps, (bound a row, q)]
        self._recent: list[Tensor] = []
        self._best: tuple[float, State] | None = None
        self.interrupted = False

    @property
    def history(self) -> np.ndarray:
        return self._collected().cpu().numpy()

    def _collected(self) -> Tensor:
        if self._recent:
            self._history, self._recent = torch.cat([self._history, torch.stack(self._recent)]), []
        return self._history

    def step(self) -> None:
        guide, model, schedule, workers = self.guide, self.model, self.schedule, self.workers
        rows, normal = self.batches[schedule.step]
        if schedule.climbing:
            rows = self.batches.narrowed(rows, len(model.decoder.guide.value.mean))
        with torch.set_grad_enabled(self.row_optimiser is None):
            local = guide.locals(rows)
        with torch.enable_grad():
            rate = None if schedule.step else 1.0
            bound = natural_bound(guide, local.requires_grad_(), normal, rows, rate, workers.reduce)
            by_row, *shared = torch.autograd.grad(
                torch.add(bound.own, bound.shared, alpha=1 / (rows.scale * workers.size)),
                [local, *self.optimiser.parameters],
                materialize_grads=True,
            )
        due = schedule.step + 1 - REFIT_FROM
        if due >= 0 and due % self.refit_every == 0:  # Before the kernel moves from under W.
            self.survey.refit(schedule.step + 1, _REFIT_ROWS, schedule.formed)
        with torch.no_grad():
            sums = [bound.own - bound.flattery, torch.cat([g.flatten() for g in shared])]
            total, gradient = workers.reduce(sums)
            self.optimiser.step(gradient.double(), schedule.factor * self.pace, schedule.step + 1)
            for layer in model.layers:
                layer.mapping.constrain()
            pace = schedule.factor * model.latents.pace
            # Under full noise, bends raise the bound but cost the rows their neighbours.
            if self.bends is not None and model.noise_kind() != "full":
                self.bends.step(by_row[:, : normal.size(1)], pace, schedule.step)
            if self.row_optimiser is not None:
                self.row_optimiser.step(rows.index, by_row, model.latents.score(normal), pace)
            total = (total * rows.scale + bound.shared) / model.n_rows
            self._recent.append(torch.stack([total, model.shape()]))
        schedule.step += 1
        if model.latents.adapts and schedule.step % _ADAPT_EVERY < min(self.batches.per_pass, 4):
            SequenceEmbedder(guide, model.origin[None]).adapt(self.batches.table, rows.index)
        if schedule.climbing and schedule.step % max(self.batches.per_pass, 8) == 0:
            symmetries.recentre(guide, workers)
        if self.row_optimiser and schedule.step % max(self.batches.per_pass, 4) == 1:
            symmetries.rescale_hidden(guide, workers)

    def run(self, until: float = math.inf, after_review: Callable[[], None] | None = None) -> None:
        """Train until the schedule ends or step ``until``. Ctrl-C keeps the best state so far."""
        self._best = self._best or (-math.inf, self._snapshot())
        try:
            while self.schedule.step < (stop := min(until, self.schedule.stop)):
                period = self.schedule.period
                try:
                    for _ in range(
                        int(min(period - self.schedule.step % period, stop - self.schedule.step))
                    ):
                        self.step()
                    self._review()
                except (torch.linalg.LinAlgError, FloatingPointError) as error:
                    self._recover(error)
                if after_review is not None:
                    after_review()
        except KeyboardInterrupt:
            if self.workers.size > 1:
                raise
            if self._best is not None:  # If it is being replaced, the present state is the best.
                self.load(self._best[1])
            self.interrupted = True

    def aim(self, tolerance: float) -> None:
        """Climb on, until the bound levels off by this tolerance."""
        if tolerance != self.schedule.tolerance:
            self.schedule = replace(self.schedule, tolerance=tolerance, stop=-1, converged=False)
        self._best = None

    def recent_bound(self) -> float:
        """The median over the last period's passes, which one wild draw of X cannot spoil."""
        bounds = self.history[-self.schedule.period :, 0]
        if not len(bounds):
            return -math.inf
        passes = np.array_split(bounds, max(len(bounds) // self.batches.per_pass, 1))
        return float(np.median([part.mean() for part in passes]))

    def _review(self) -> None:
        bound = self.recent_bound()
        finite = np.isfinite(self.history[-self.schedule.period :, 0]).all()
        if not (finite and self.optimiser.moments.isfinite().all()):
            raise FloatingPointError("the bound or its gradient is not finite")
        # A fall of over a nat a cell is no noise of the steps, and the fit does not come back.
        if self._best is not None and bound < self._best[0] - (self.model.n_columns + 10):
            raise FloatingPointError("the bound has collapsed")
        if self.schedule.step % self.schedule.period == 0:
            self.schedule.review(self.history[:, 0])
        self._match_state()
        if self._best is None or bound > self._best[0]:
            self._best = None  # Never two copies of the rows at once.
            self._best = bound, self._snapshot()

    def _match_state(self) -> None:
        """Set what follows from the state alone, so that a resumed fit takes the same steps."""
        self._match_lengthscales()
        self._hold_variances()
        # In float32, rounding passes for explained variance, and the fit would chase it.
        sharpness = max(layer.mapping.guide.value.sharpness() for layer in self.model.layers)
        wide = self.schedule.damping < 1 or bool(sharpness > _SHARPEST * self.model.n_rows)
        self.batches.widen(wide)
        self.survey.batches.widen(wide)

    def _match_lengthscales(self) -> None:
        """Steps of the inducing inputs that are long beside a lengthscale shake the mapping."""
        for layer in self.model.layers:
            shortest = float(layer.mapping.lengthscale.min())
            self.optimiser.slow(layer.mapping.inducing, min(shortest, 1) ** 2)

    def _hold_variances(self) -> None:
        """Where a likelihood sizes the signal, the kernel's variance would only drift."""
        for layers in self.model.views():
            held = all(layer.likelihood.sizes_signal for layer in layers)
            variance = getattr(layers[0].mapping.kernel, "log_variance", None)
            self.optimiser.slow(variance, 0.0 if held else 1.0)

    def _recover(self, error: Exception) -> None:
        """Go back to the best state, with shorter steps, more jitter and float64."""
        damping, jitter = self.schedule.damping / 2, self.model.decoder.jitter * 10
        if damping < 0.5**_RECOVERIES or self._best is None:
            raise FitError(
                f"the fit failed at step {self.schedule.step}, also with shorter steps and more "
                f"jitter: {error}. Try dtype='float64', a larger q or another kernel."
            ) from error
        self.load(self._best[1])
        self.schedule.damping = damping
        self._set_jitter(jitter)
        self._match_state()

    def _set_jitter(self, jitter: float) -> None:
        for layer in self.model.layers:
            layer.mapping.jitter = jitter

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {"moments": self.optimiser.moments}
        if self.row_optimiser is not None:
            tensors |= {"first": self.row_optimiser.first, "second": self.row_optimiser.second}
        if self.bends is not None:
            tensors |= {"bends.first": self.bends.first, "bends.second": self.bends.second}
        return tensors

    def gather(self) -> None:
        """Give every worker every row's state."""
        if (rows := self.row_optimiser) is not None:
            for part in (rows.loc, rows.log_scale, rows.first, rows.second):
                self.workers.gather(part.detach())
        if self.bends is not None:
            self.workers.gather(self.bends.first)

    def _snapshot(self) -> State:
        """To fall back on. Many rows' momenta are not worth their memory, and are left out."""
        return self.state(() if self.model.n_rows <= _MANY_ROWS else ("first", "second"))

    def retire(self, resumable: bool) -> None:
        """Free what only training needs."""
        self._best = None
        if not resumable:
            self.row_optimiser = self.bends = None

    def state(self, without: tuple[str, ...] = ()) -> State:
        """A copy of all that the next steps depend on."""
        tensors = {**self.pair.state_dict(), **self._tensors(), "history": self._collected()}
        numbers = {"schedule": asdict(self.schedule), "jitter": self.model.decoder.jitter}
        return numbers, {
            name: tensor.clone() for name, tensor in tensors.items() if name not in without
        }

    def load(self, state: State) -> None:
        numbers, tensors = state[0], dict(state[1])
        self.schedule = Schedule(**numbers["schedule"])
        self._set_jitter(numbers["jitter"])
        self._history, self._recent = tensors.pop("history").to(self._history), []
        for name, tensor in self._tensors().items():
            if name in tensors:
                tensor.copy_(tensors.pop(name))
            else:
                tensor.fill_(name.endswith("second"))
        if self.bends is not None:
            self.bends.basis = None
        self.pair.load_state_dict(tensors)
        self._match_state()

    def settle(self, free: bool = True) -> None:
        """Leave the closed forms at their averages over draws of X, for prediction."""
        self.survey.average()
        self.survey.refit(0, _LAST_REFIT_ROWS, free, every=True)
        if any(layer.likelihood.refits for layer in self.model.layers):
            self.survey.average()
        if not all(part.isfinite().all() for part in self.model.state_dict().values()):
            raise FitError("the fitted mapping is not finite. Try dtype='float64' or a larger q.")
