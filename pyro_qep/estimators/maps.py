"""The map of a fitted QEP-LVM: two axes for looking at."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from ..data.arrays import to_numpy
from ..data.side import outside_inference_mode, with_side
from ..data.table import Table, blocks, read
from ..inference.layout import MOST_ROWS, Layout, lay_out
from .censoring import unknown
from .fit import Fit
from .methods import Methods

_CELLS = 2  # the width of the cells, over that of the embedding


class Map:
    """Rows are neighbours by their embedding and by their cells.

    The cells hold what a few axes cannot. They are left out if the training table was not kept, or
    if the rows do not each have the same prior, as in time.
    """

    def __init__(self, fit: Fit, embedding: np.ndarray) -> None:
        self.fit, table = fit, fit.training if fit.model.latents.alike else None
        some = np.argsort(embedding[:, 0], kind="stable")[:: -(-len(embedding) // MOST_ROWS)]
        points = embedding[some]
        cells = self._cells(points, None if table is None else table.subset(some))
        self.weight = 0.0 if table is None else _CELLS * _width(points) / (_width(cells) or np.inf)
        both = np.c_[points, self.weight * cells] if self.weight else points
        places = lay_out(both, cells) if fit.places is None else fit.places
        self.layout, self.of_embedding = Layout(both, places), Layout(points, places)
        self.places = self.place(embedding, table)

    def _cells(self, points: np.ndarray, table: Table | None) -> np.ndarray:
        """Standardised rows less their covariates' effect, with the decoded value in each gap."""
        fit, (latent, shift) = self.fit, self.fit.unembedded(points)
        found = fitted = fit.decode(latent)[0] + shift
        if table is not None:
            if "covariates" in table.side:
                fitted = fit.decode(latent, covariates=table.side["covariates"])[0] + shift
            table = fit.schema.tamed(table)
            errors = np.where(unknown(table), 0, read(table.source, slice(None)) - fitted)
            errors[:, fit.schema.columns.raw] = 0
            found = found + errors
        return (found - fit.schema.center) / fit.schema.units

    def place(self, points: np.ndarray, table: Table | None) -> np.ndarray:
        if table is None or not self.weight:
            return self.layout.place(points)
        parts = (np.r_[part] for part in blocks(*table.source.shape))
        found = (
            np.c_[points[i], self.weight * self._cells(points[i], table.subset(i))] for i in parts
        )
        return np.vstack([self.layout.place(part) for part in found])


def _width(points: np.ndarray) -> float:
    """The typical row's distance from the centre, which a few wild rows do not move."""
    return float(np.median(np.linalg.norm(points - points.mean(0), axis=1)))


class Mapped(Methods):
    @property
    @outside_inference_mode
    def _map(self) -> Map:
        if "map" not in (memo := self._fit.memo):
            memo["map"] = Map(self._fit, self.embedding_)
        return memo["map"]

    @property
    def map_(self) -> np.ndarray:
        """[N, 2]: all axes in one picture, which keeps neighbours and, roughly, far distances.

        It is worked out when first asked for.
        """
        return self._map.places.copy()

    @with_side
    def map(self, X: Any, return_std: bool = False, **side: Any) -> Any:
        """Rows' places on the map; with ``return_std``, also their spreads over the posterior."""
        mean, std, places = self._placed(X, **side)
        return (places, self._map.of_embedding.spreads(mean, std)) if return_std else places

    @with_side
    def _placed(self, X: Any, **side: Any) -> list[np.ndarray]:
        mean, std = self._fit.embed(table := self._table(X, **side))
        return [mean, std, self._map.place(mean, table)]

    def decode_map(self, points: Any, return_std: bool = False, *, covariates: Any = None) -> Any:
        """The row at each point of the map, as by ``inverse_transform``."""
        points = check_array(to_numpy(points), dtype=float, input_name="points")
        if points.shape[1] != 2:
            raise ValueError(f"points on the map have 2 coordinates, not {points.shape[1]}")
        lifted = self._map.of_embedding.lift(points)
        return self.inverse_transform(lifted, return_std, covariates=covariates)
