"""How far a rotation can be trusted."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from .rotation import Rotation, random_turns
from .space import Space, differences, traces

_RESAMPLES = 20
_ROWS = 200  # of each
_NULLS = 39
_NULL_TERMS = 200
_STEPS = 60
_JUDGE = Rotation(oblique=True, q=0.5)  # A sharper penalty gives the test more power.


def agreement(space: Space, rotation: Rotation, turn: np.ndarray) -> np.ndarray:
    """The mean correlation of each rotated factor with its match in a resampled problem.

    That has a draw of the mapping, resampled rows, and columns with random weights. The rotation
    is sought again, from ``turn`` and from elsewhere. The model is not refitted.
    """
    size = len(turn)
    generator = np.random.default_rng(0)
    points = space.points[:: -(-len(space.points) // _ROWS)]
    grams = []
    for outputs in space.decoder.draws(space.stencil(points, size), _RESAMPLES, 0):
        rows = generator.integers(len(points), size=len(points))
        own = space.grams(differences(outputs[:, rows]))
        grams.append(own * generator.exponential(size=(len(own), 1, 1)) ** (2 / rotation.q))
    starts = random_turns((_RESAMPLES, 2), size, generator)
    starts[:, 0] = turn
    alike = np.abs(turn @ rotation.best(np.array(grams), starts, _STEPS)[0].mT)
    return np.mean([each[linear_sum_assignment(each, maximize=True)] for each in alike], 0)


def structure_p_value(grams: np.ndarray) -> float:
    """The chance of a penalty this low if each column faced in a direction of its own, at random.

    Each column keeps its size, and is turned where the columns together favour no direction. So a
    strong first axis is no evidence. The table and its turned copies get the same short search.
    """
    grams = grams[:: -(-len(grams) // _NULL_TERMS)]
    count, size, _ = grams.shape
    generator = np.random.default_rng(0)
    root = np.linalg.cholesky(grams.mean(0) + 1e-9 * np.eye(size))
    turns = root @ random_turns((_NULLS, count), size, generator) @ np.linalg.inv(root)
    copies = turns @ grams @ turns.mT
    copies *= traces(grams) / traces(copies).clip(1e-300)
    starts = random_turns((_NULLS + 1, 1), size, generator)
    penalties = _JUDGE.best(np.concatenate([grams[None], copies]), starts, _STEPS)[1]
    return float(np.mean(penalties <= penalties[0]))
