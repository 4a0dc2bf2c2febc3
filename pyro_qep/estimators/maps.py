"""The map of a fitted QEP-LVM: two axes for looking at."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from ..data.arrays import to_numpy
from ..data.side import with_side
from .methods import Methods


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
        mean, std = self._fit.embed(self._table(X, **side))
        places = self._fit.layout.place(mean)
        return (places, self._fit.layout.spreads(mean, std)) if return_std else places

    def decode_map(self, points: Any, return_std: bool = False, *, covariates: Any = None) -> Any:
        """The row at each point of the map, as by ``inverse_transform``."""
        points = check_array(to_numpy(points), dtype=float, input_name="points")
        if points.shape[1] != 2:
            raise ValueError(f"points on the map have 2 coordinates, not {points.shape[1]}")
        lifted = self._fit.layout.lift(points)
        return self.inverse_transform(lifted, return_std, covariates=covariates)
