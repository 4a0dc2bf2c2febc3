"""The step size over a fit, and when the fit stops."""

import math
from dataclasses import dataclass

import numpy as np

_WARM_UP = 5
_COOLING_SHARE = 0.3
_FORMED = 60  # steps


@dataclass
class Schedule:
    """Climb at full step size until the bound levels off, then cool to average out the noise.

    The bound has levelled off when its mean over the last quarter of the steps, or the last
    ``window`` if that is shorter, is less than ``tolerance`` above that over as many steps before.
    Those are whole numbers of ``period``s. It must hold at two reviews in a row, and for a third
    of that stretch, so that a pause does not end a long fit.
    With a ``tolerance`` of 0 it never has, even if it falls.
    """

    max_iter: int
    tolerance: float
    period: int
    least_cooling: int
    step: int = 0
    cool_from: int = -1
    stop: int = -1
    converged: bool = False
    level_reviews: int = 0
    damping: float = 1.0
    window: int = 48

    def __post_init__(self) -> None:
        if self.stop < 0:
            self.stop = self.max_iter
            self.cool_from = math.ceil(self.max_iter / (1 + _COOLING_SHARE))

    @property
    def climbing(self) -> bool:
        return self.step < self.cool_from

    @property
    def formed(self) -> bool:
        """Whether the axes have had their time, so that a likelihood may take what they leave."""
        return self.step + 1 >= _FORMED or self.level_reviews > 0 or not self.climbing

    @property
    def factor(self) -> float:
        cooling = (self.stop - self.step) / max(self.stop - self.cool_from, 1)
        return self.damping * min(1, (self.step + 1) / _WARM_UP, cooling)

    def review(self, bounds: np.ndarray) -> None:
        quarter = min(max(self.step // (4 * self.period), 1) * self.period, self.window)
        if not self.climbing or self.step < 2 * quarter or self.tolerance == 0:
            return
        gain = bounds[-quarter:].mean() - bounds[-2 * quarter : -quarter].mean()
        self.level_reviews = self.level_reviews + 1 if gain < self.tolerance else 0
        if self.level_reviews > max(quarter // (3 * self.period), 1):
            self.cool(math.ceil(_COOLING_SHARE * self.step))

    def cool(self, steps: int) -> None:
        """The bound has levelled off: end after this many steps, or the least cooling."""
        self.cool_from = self.step
        self.stop = min(self.step + max(steps, self.least_cooling), self.max_iter)
        self.converged = True
