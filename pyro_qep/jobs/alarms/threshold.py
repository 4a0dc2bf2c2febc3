"""From held-out scores to a threshold, which allows for how few of them are independent."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np
from scipy import stats

from ...fit import advice
from .tails import tail_scale

DIGITS = 2  # of a kept score. With more, it would confirm a guess at its row.
_MOST_WIDENING = 1.3


def _widening(rates: np.ndarray | float, independent: float) -> np.ndarray:
    """Student's prediction limit from so many independent values, over the normal one."""
    rates = np.minimum(rates, 0.49)
    ratio = stats.t.isf(rates, max(independent - 1, 1)) / stats.norm.isf(rates)
    return ratio * math.sqrt(1 + 1 / independent)


def check_rate(rate: object) -> None:
    if not isinstance(rate, Real) or not 0 < float(rate) < 1:
        raise ValueError(f"false_alarm_rate must lie between 0 and 1, not {rate!r}")


def check_support(rate: float, n_rows: int, independent: float) -> None:
    """Refuse a rate whose threshold would rest on the widening more than on the rows."""

    def supported(rate: float) -> bool:
        widening = float(_widening(rate, independent))
        return rate * (independent + 1) >= 1 or widening <= _MOST_WIDENING

    if not supported(rate):
        rates = (digit / 10**power for power in range(12, 0, -1) for digit in range(1, 10))
        least = next(one for one in rates if one > rate and supported(one))
        raise ValueError(
            f"the {n_rows:,} training rows follow their neighbours so closely that they count as "
            f"about {independent:.0f} independent ones. They support a false_alarm_rate of "
            f"{least:g}, not {rate:g}. Give a longer series or, if its order means nothing, "
            "shuffle the table."
        )


def note_shortage(rate: float, n_rows: int) -> None:
    if rate < 1 / (n_rows + 1):
        advice.warn(
            f"A false_alarm_rate of {rate:g} needs at least {math.ceil(1 / rate) - 1:,} training "
            f"rows, and there are {n_rows:,}. The threshold is extrapolated from the oddest."
        )


@dataclass(frozen=True)
class Threshold:
    scores: np.ndarray  # held out, from the worst, with the median at 0
    independent: float  # how many independent rows a series is worth; infinite for other tables

    @classmethod
    def of(cls, scores: np.ndarray, independent: float) -> Self:
        ordered = np.sort(scores)
        rates = np.arange(1, len(ordered) + 1) / (len(ordered) + 1)
        widened = np.minimum(ordered, ordered * _widening(rates, independent))
        return cls(np.floor(widened * 10**DIGITS) / 10**DIGITS, independent)

    def offset(self, rate: float) -> float:
        """Past the worst score, the tail is taken as exponential."""
        count = len(self.scores)
        check_rate(rate)
        check_support(rate, count, self.independent)
        rank = int((np.arange(1, count + 1) / (count + 1) <= rate).sum())
        if rank:
            return float(self.scores[rank - 1])
        note_shortage(rate, count)
        scale = tail_scale(self.scores)
        return float(self.scores[0] + scale * math.log(rate * (count + 1)))

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        return (1 + self.scores.searchsorted(scores, "right")) / (len(self.scores) + 1)


def worst(scores: np.ndarray, share: float) -> np.ndarray:
    """A mask of that share of the rows, and of at least one. Equal scores go together."""
    return scores <= np.sort(scores)[max(round(share * len(scores)), 1) - 1]
