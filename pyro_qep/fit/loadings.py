"""Which columns drive each axis, in a way that is PCA's when the map is linear."""

import numpy as np

from .fit import Fit

_ROWS = 1000
_STEP = 0.01


def standardised_loadings(fit: Fit) -> np.ndarray:
    """[D, Q]: the signed standard deviation of each standardised column that is due to each axis.

    A column's decoded variance is shared out in proportion to each axis's variance times the mean
    squared slope along it. The sign is the mean slope's. Posterior means are shrunk towards the
    prior's and principal components are not, so that is undone for the active axes.
    """
    mean, std = fit.posterior.moments[..., : fit.model.n_components]
    units = fit.schema.units
    spread = mean.std(0)
    mean = mean[:: -(-len(mean) // _ROWS)]
    decoded = fit.decode(mean)[0] / units
    squares, signs = np.zeros((2, len(spread), decoded.shape[1]))
    for axis, offset in enumerate(np.diag(_STEP * spread)):
        slopes = fit.decode(mean + offset)[0] / units - decoded
        squares[axis] = (slopes**2).mean(0)
        signs[axis] = np.sign(slopes.mean(0))
    shares = squares / np.maximum(squares.sum(0), 1e-300)
    unsure = (std**2).mean(0) * float(fit.guide.typical_share())
    stretch = 1 + np.minimum(unsure / np.maximum(spread**2, 1e-300), 1)
    found = signs * np.sqrt(shares * decoded.var(0)) * stretch[:, None]
    found = found[fit.posterior.axis_order]
    factors = fit.posterior.factors
    scores = fit.posterior.factor_moments
    if factors is not None and scores is not None:
        found[fit.noise_axes] = factors.loadings.numpy() * scores[0].std(0)[:, None]
    return found.T / np.sqrt(max((found**2).sum() / fit.schema.total_variance, 1))
