"""How far rows and cells lie from one fit."""

import numpy as np

from ...data.table import Table
from ...fit import Fit
from ...inference.rows import predict


def distrust(fit: Fit, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Each row's root mean square, and its cells' distances. The median training row has 1."""
    unit = float(fit.posterior.misfit)
    (cells,) = fit.embedder().over(
        table, lambda embedder, rows, at: [predict.surprise(embedder, rows, at.mean, unit)]
    )
    count = np.maximum((~np.isnan(cells)).sum(1), 1)
    return np.sqrt(np.nansum(cells**2, axis=1) / count), cells
