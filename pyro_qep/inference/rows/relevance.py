"""How much the rows' posteriors hold of each axis."""

import numpy as np

#: An axis is active above this relevance: the rows then differ by more than they are uncertain.
ACTIVE_NATS = 0.35


def relevance(mean: np.ndarray, std: np.ndarray, share: float = 1.0) -> np.ndarray:
    """The mean information, in nats, that a row's posterior holds of each axis."""
    axes = zip(mean.T, std.T, strict=True)
    return np.array([np.log1p(m.var() / share / s**2).mean() / 2 for m, s in axes])
