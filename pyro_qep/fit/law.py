"""The model's own law for a table's gaps."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..data.arrays import Seed
from ..data.rows import Rows
from ..data.table import Table
from ..inference.rows import predict
from ..inference.rows.embed import Embedder
from ..inference.rows.integrals import Integral
from .fit import Fit


class Law(NamedTuple):
    """In the data's units. It means something only in the gaps."""

    mean: np.ndarray  # [n, D]
    std: np.ndarray  # [n, D]
    chances: np.ndarray  # [n, D, most levels]
    draws: np.ndarray  # [K, n, D]


def modelled(fit: Fit, table: Table, n_draws: int = 0, seed: Seed = 0) -> Law:
    """Each of the draws has a draw of the mapping, which all its rows share."""
    given = table.cells.astype(float)
    if not np.isnan(given).any():
        most = max((len(kind.levels or ()) for kind in fit.schema.columns.kinds), default=0)
        chances = np.zeros((*given.shape, most))
        return Law(given, 0 * given, chances, np.tile(given, (n_draws, 1, 1)))
    generator = fit.generator(seed)
    mappings = [predict.mappings(fit.model, generator) for _ in range(n_draws)]

    def task(embedder: Embedder, rows: Rows, integral: Integral) -> list[Tensor]:
        block = embedder, rows, integral
        draws = (predict.completion(*block, generator, drawn) for drawn in mappings)
        return [*predict.cells(*block), *predict.chances(*block), *draws]

    mean, std, chances, *draws = fit.at_gaps(table, task)
    stacked = fit.schema.unscaled(np.reshape(draws, (-1, *mean.shape)))
    return Law(fit.schema.unscaled(mean), std * table.scale, chances, stacked)
