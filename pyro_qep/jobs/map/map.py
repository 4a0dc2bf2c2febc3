"""The map of a fit: its training rows laid out, and other rows placed among them."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array

from ...data.arrays import to_numpy
from ...data.side import outside_inference_mode
from ...data.table import Table
from ...fit import Fit
from ...fit.censoring import unknown
from .layout import MOST_ROWS, Chart, lay_out

_CELLS = 2  # the width of the cells, over that of the embedding


class Map:
    """Rows are laid out by their embedding and their cells, which hold what a few axes cannot.

    Other rows are placed by their embedding alone, so that a saved map needs no table.
    """

    @outside_inference_mode
    def __init__(self, fit: Fit) -> None:
        embedding = fit.embedding[0]
        some = np.argsort(embedding[:, 0], kind="stable")[:: -(-len(embedding) // MOST_ROWS)]
        places = _laid_out(fit, some) if fit.places is None else fit.places
        self.chart = Chart(embedding[some], places)
        self.places = self.chart.place(embedding)

    def lift(self, points: ArrayLike) -> np.ndarray:
        """From points on the map to coordinates like the embedding's."""
        places = check_array(to_numpy(points), dtype=float, input_name="points")
        if places.shape[1] != 2:
            raise ValueError(f"points on the map have 2 coordinates, not {places.shape[1]}")
        return self.chart.lift(places)


def _laid_out(fit: Fit, some: np.ndarray) -> np.ndarray:
    """Cells are left out if they were not kept, or if rows differ in their prior, as in time."""
    points = fit.embedding[0][some]
    if fit.training is None or not fit.model.latents.alike:
        return lay_out(points, _cells(fit, points, None))
    cells = _cells(fit, points, fit.training.subset(some))
    weight = _CELLS * _width(points) / (_width(cells) or np.inf)
    return lay_out(np.c_[points, weight * cells], cells)


def _cells(fit: Fit, points: np.ndarray, table: Table | None) -> np.ndarray:
    """Standardised rows less their covariates' effect, with the decoded value in each gap."""
    latent, shift = fit.unembedded(points)
    found = fit.decode(latent)[0] + shift
    if table is not None:
        side = {name: part for name, part in table.side.items() if name == "covariates"}
        errors = np.where(unknown(table), 0, table.cells - fit.decode(latent, **side)[0] - shift)
        errors[:, fit.schema.columns.raw] = 0
        found += errors
    return (found - fit.schema.center) / fit.schema.units


def _width(points: np.ndarray) -> float:
    """The typical row's distance from the centre, which a few wild rows do not move."""
    return float(np.median(np.linalg.norm(points - points.mean(0), axis=1)))
