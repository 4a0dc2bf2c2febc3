"""The map of a fitted QEP-LVM: two axes for looking at."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from ..data.arrays import to_numpy
from ..data.side import with_side
from ..parts.draws import normal_points
from .methods import Methods

_DRAWS = 16


class Mapped(Methods):
    @property
    def map_(self) -> np.ndarray:
        """[N, 2]: all axes in one picture, which keeps neighbours and, roughly, far distances.

        It is worked out when first asked for.
        """
        return self._fit.layout.place(self.embedding_)

    @with_side
    def map(self, X: Any, return_std: bool = False, **side: Any) -> Any:
        """Rows' places on the map; with ``return_std``, also their spreads over the posterior."""
        found = self._placed(*self._fit.embed(self._table(X, **side)), return_std)
        return found if return_std else found[0]

    def _placed(self, mean: np.ndarray, std: np.ndarray, spreads: bool = True) -> tuple[Any, Any]:
        layout, normal = self._fit.layout, normal_points(_DRAWS, mean.shape[1]).numpy()
        places = layout.place(mean)
        if not spreads:
            return places, None
        squares = sum((layout.place(mean + std * one) - places) ** 2 for one in normal)
        return places, np.sqrt(squares / _DRAWS)

    def decode_map(self, points: Any, return_std: bool = False, *, covariates: Any = None) -> Any:
        """The row at each point of the map, as by ``inverse_transform``."""
        points = check_array(to_numpy(points), dtype=float, input_name="points")
        if points.shape[1] != 2:
            raise ValueError(f"points on the map have 2 coordinates, not {points.shape[1]}")
        lifted = self._fit.layout.lift(points)
        return self.inverse_transform(lifted, return_std, covariates=covariates)
