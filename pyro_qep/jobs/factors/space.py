"""The whitened axes of a fit, and the columns' slopes along them."""

from functools import cached_property

import numpy as np

from ...fit import Fit
from .decoder import Decoder
from .layout import layout

_STEP = 0.01  # of a finite difference, in deviations
_CELLS = 2**19  # of the rows at which slopes are taken
_MOST_TERMS = 1000  # columns in the penalty
_FAINT = 0.01, 2  # A direction is minor below this share of the terms, and below this many.


class Space:
    """z = (embedding - center) @ whitener has unit covariance over the training rows.

    Only the first ``n_major`` axes of z are rotated. Whitening makes the faintest axis as long as
    the strongest, so the others would let a rotation split real factors into pieces.

    :ivar points: [n, Q], some of the training rows, whatever their order.
    :ivar directions: [K, Q], what one unit of each axis of z adds to a point.
    :ivar outputs, slopes: [n, F] and [K, n, F], of the decoder at the points.
    """

    def __init__(self, fit: Fit) -> None:
        self.decoder = Decoder(fit)
        embedding = fit.embedding[0]
        count = np.clip(_CELLS // len(self.decoder.owners), 100, 1000)
        order = np.argsort(embedding[:, 0], kind="stable")
        self.points = embedding[order[:: -(-len(order) // count)]]
        self.center = embedding.mean(0)
        centred = embedding - self.center
        used = _independent(centred[:, : fit.noise_axes.stop])
        triangle = np.linalg.qr(centred[:, used] / np.sqrt(len(centred))).R
        axes = np.eye(len(self.center))[used]
        self.directions = triangle @ axes
        self.outputs = self.decoder(self.points)
        self.slopes = differences(self.decoder(self.stencil(self.points, len(used))))
        self.shape = None if self.decoder.levels else layout(self.outputs)
        turn, self.n_major = self._major_first(int(self._stand_out()[used].cumprod().sum()))
        self.directions = turn.T @ self.directions
        self.slopes = np.tensordot(turn.T, self.slopes, 1)
        self.whitener = axes.T @ np.linalg.solve(triangle, turn)

    def stencil(self, points: np.ndarray, size: int) -> np.ndarray:
        """[1 + size, n, Q]: the points, and a step from them along each of the first axes."""
        return np.concatenate([points[None], points + _STEP * self.directions[:size, None]])

    def grams(self, slopes: np.ndarray) -> np.ndarray:
        """The terms of the penalty, [terms, K, K].

        Neighbouring channels of a spectrum share a baseline, so their differences are terms too.
        """
        found = balanced(self.decoder.by_column(_outer(slopes))[self._strongest])
        if self.shape is None or len(self.shape) > 1:
            return found
        steps = _outer(np.diff(slopes))[self._strongest.clip(1) - 1]
        return np.concatenate([found, balanced(steps)])

    @cached_property
    def _strongest(self) -> np.ndarray:
        sizes = self.decoder.by_column(np.square(self.slopes).sum((0, 1)))
        return np.sort(
            np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MOST_TERMS)]
        )

    def _stand_out(self) -> np.ndarray:
        """The active axes, and those of the noise that clear the Marchenko-Pastur edge."""
        fit = self.decoder.fit
        active = np.ones(fit.posterior.n_active, bool)
        if fit.posterior.factors is None:
            return active
        scores = fit.embedding[0][:, fit.noise_axes]
        size = self.decoder.noise_loadings().any(0).sum()
        # Each active axis has emptied one direction of the residuals.
        ratios = scores.var(0) / fit.posterior.factors.variances.numpy() * (1 - len(active) / size)
        return np.r_[active, ratios > (1 + np.sqrt(size / len(scores))) ** 2]

    def _major_first(self, size: int) -> tuple[np.ndarray, int]:
        """The principal axes of the slopes along the first ``size``, and how many are major."""
        turn = np.eye(len(self.directions))
        if not size:
            return turn, 0
        worth, axes = np.linalg.eigh(self.grams(self.slopes[:size]).sum(0))
        turn[:size, :size] = axes[:, ::-1]
        return turn, int((worth > min(_FAINT[0] * worth.sum(), _FAINT[1])).sum())


def differences(outputs: np.ndarray) -> np.ndarray:
    """Slopes, from the outputs at a stencil."""
    return (outputs[1:] - outputs[0]) / _STEP


def traces(grams: np.ndarray) -> np.ndarray:
    return np.einsum("...kk->...", grams)[..., None, None]


def balanced(grams: np.ndarray) -> np.ndarray:
    """With a mean trace of 1. A column that is twice as steep counts twice, not four times."""
    found = grams / np.sqrt(traces(grams).clip(1e-300))
    return found / traces(found).mean().clip(1e-300)


def _outer(slopes: np.ndarray) -> np.ndarray:
    by_output = np.ascontiguousarray(slopes.transpose(2, 0, 1))
    return by_output @ by_output.mT / slopes.shape[1]


def _independent(centred: np.ndarray) -> np.ndarray:
    """The axes that those before them do not determine, as they may in a table of few rows."""
    new = np.abs(np.linalg.qr(centred).R.diagonal())
    return np.flatnonzero(new > 1e-6 * np.linalg.norm(centred, axis=0)[: len(new)])
