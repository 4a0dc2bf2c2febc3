"""The training loop of the sparse pair."""

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..kernels import ARDKernel
from ..lvm import QEPLVMGuide
from ..lvm.direct import bound_terms, draw_latents
from ..lvm.model import MINIBATCH_RATE
from . import gauge
from .batches import Batches
from .optimisers import RowAdam, SharedAdam
from .schedule import Schedule
from .table import Table
from .workers import Workers

_RECOVERIES = 3
# On a nearly linear table the kernel variance grows without end, and rounding would take over.
_MOST_VARIANCE = 1000
_COOLING_ROWS, _MOST_EXTRA_COOLING = 120_000, 300
_SETTLING_ROWS = 20_000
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
        self.batches = Batches(table, batch_size, self.model.origin, seed, self.workers)
        per_pass = self.batches.per_pass
        period = per_pass * math.ceil(24 / per_pass)
        # The fewer the rows, the noisier a step and the more a slow cooling gains.
        cooling = max(period, min(_COOLING_ROWS // len(table), _MOST_EXTRA_COOLING))
        self.schedule = Schedule(max_iter, tolerance, period, cooling)
        shared = {name: p for name, p in self.pair.named_parameters() if p.requires_grad}
        self.row_optimiser = None
        if guide.encoder is None:
            own = shared.pop("guide.loc"), shared.pop("guide.log_scale")
            self.row_optimiser = RowAdam(*own, per_pass)
        self.optimiser = SharedAdam(shared)
        self._history = self.model.radius.new_zeros(0, 2)  # [steps, (bound a row, q)]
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
        guide, schedule, workers = self.guide, self.schedule, self.workers
        batch, self.model.wide_sums = self.batches[schedule.step], schedule.damping < 1
        if schedule.climbing and self.model.coupling == "row":
            batch = self.batches.narrowed(batch, len(self.model.decoder.mean))
        rate = 1 if self.batches.per_pass == 1 or schedule.step == 0 else MINIBATCH_RATE
        with torch.set_grad_enabled(self.row_optimiser is None):
            local = guide.locals(batch.rows, batch.index)
        with torch.enable_grad():
            own, common, posterior = bound_terms(
                guide,
                local.requires_grad_(),
                batch.normal,
                batch.rows,
                batch.scale,
                rate,
                workers.reduce,
            )
            by_row, *shared = torch.autograd.grad(
                own, [local, *self.optimiser.parameters], materialize_grads=True
            )
        total, gradient = workers.reduce([own.detach(), torch.cat([g.flatten() for g in shared])])
        self.model.decoder.adopt(posterior)
        self.optimiser.step(gradient.double(), schedule.factor, schedule.step + 1)
        if isinstance(kernel := self.model.decoder.kernel, ARDKernel):
            kernel.log_variance.data.clamp_(max=math.log(_MOST_VARIANCE))
        if self.row_optimiser is not None:
            self.row_optimiser.step(batch.index, by_row, schedule.factor)
        with torch.no_grad():
            bound = (total * batch.scale + common) / self.model.n_rows
            self._recent.append(torch.stack([bound, self.model.noise.q()]))
        schedule.step += 1
        if schedule.climbing and schedule.step % max(self.batches.per_pass, 8) == 0:
            gauge.recentre(guide, workers)

    def run(self, until: float = math.inf, after_review: Callable[[], None] | None = None) -> None:
        """Train until the schedule ends or step ``until``. Ctrl-C keeps the best state so far."""
        self._best = self._best or (-math.inf, self.state())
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
            self.load(self._best[1])
            self.interrupted = True

    def recent_bound(self) -> float:
        return (
            float(self.history[-self.schedule.period :, 0].mean())
            if self.schedule.step
            else -math.inf
        )

    def _review(self) -> None:
        bound = self.recent_bound()
        if not (math.isfinite(bound) and self.optimiser.moments.isfinite().all()):
            raise FloatingPointError("the bound or its gradient is not finite")
        if self.schedule.step % self.schedule.period == 0:
            self.schedule.review(self.history[:, 0])
        if self._best is None or bound > self._best[0]:
            self._best = bound, self.state()

    def _recover(self, error: Exception) -> None:
        """Go back to the best state, with shorter steps, more jitter and sums in float64."""
        damping, jitter = self.schedule.damping / 2, self.model.decoder.jitter * 10
        if damping < 0.5**_RECOVERIES or self._best is None:
            raise FitError(
                f"the fit failed at step {self.schedule.step}, also with shorter steps and more "
                f"jitter: {error}. Try dtype='float64', a larger q or another kernel."
            ) from error
        self.load(self._best[1])
        self.schedule.damping, self.model.decoder.jitter = damping, jitter

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {"moments": self.optimiser.moments}
        if self.row_optimiser is not None:
            tensors |= {"first": self.row_optimiser.first, "second": self.row_optimiser.second}
        return tensors

    def gather(self) -> None:
        """Give every worker every row's state."""
        if (rows := self.row_optimiser) is not None:
            for part in (rows.loc, rows.log_scale, rows.first, rows.second):
                self.workers.gather(part.detach())

    def state(self) -> State:
        """A copy of all that the next steps depend on."""
        tensors = {**self.pair.state_dict(), **self._tensors(), "history": self._collected()}
        numbers = {"schedule": asdict(self.schedule), "jitter": self.model.decoder.jitter}
        return numbers, {name: tensor.clone() for name, tensor in tensors.items()}

    def load(self, state: State) -> None:
        numbers, tensors = state[0], dict(state[1])
        self.schedule, self.model.decoder.jitter = (
            Schedule(**numbers["schedule"]),
            numbers["jitter"],
        )
        self._history, self._recent = tensors.pop("history").to(self._history), []
        for name, tensor in self._tensors().items():
            tensor.copy_(tensors.pop(name))
        self.pair.load_state_dict(tensors)

    @torch.no_grad()
    def settle(self) -> None:
        """Set the inducing guide from sums averaged over draws of X, for prediction."""
        model, per_pass = self.model, self.batches.per_pass
        whitener = model.decoder.whitener()
        draws = min(math.ceil(_SETTLING_ROWS / model.n_rows / 2) * 2, 16)
        for count in range(per_pass * draws):
            batch = self.batches[count]
            local = self.guide.locals(batch.rows, batch.index)
            X = draw_latents(self.guide, local, batch.normal)[0]
            a, prior = model.decoder.features(X, batch.rows.covariates, whitener)
            posterior = model.improved_posterior(
                a, prior, batch.rows, batch.scale, 1 / (count + 1), self.workers.reduce
            )
            model.decoder.adopt(posterior)
            if model.coupling == "joint":
                residual = (batch.rows.values - a @ posterior.mean.to(a.dtype)).square().sum()
                radius = residual / model.noise.variance() + posterior.mean.square().sum()
                model.radius.lerp_(radius, 1 / (count + 1))
        if not model.decoder.mean.isfinite().all():
            raise FitError("the fitted mapping is not finite. Try dtype='float64' or a larger q.")
