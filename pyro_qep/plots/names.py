"""Names beside points, none on top of another."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox

from .labels import literal

_TURNS = np.exp(2j * np.pi * (np.arange(12) + 1) / 12)
_OFFSETS = np.r_[0, np.outer(np.arange(12, 240, 10), _TURNS).ravel()]  # in points, nearest first
_PAD = 2  # points


class Names(Artist):
    """Moves its names apart at each draw, since only then is the size of the axes known."""

    zorder = 2.5  # Before the names themselves.

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self.set_in_layout(False)
        self._ax = ax
        self._names: list[tuple[Annotation, bool]] = []
        ax.add_artist(self)

    def add(self, name: object, point: Sequence[float], beside: bool) -> None:
        """:param beside: whether the name must leave its point in view, or may sit on it."""
        text = self._ax.annotate(
            "",
            (point[0], point[1]),
            (0, 0),
            textcoords="offset points",
            size=7,
            weight="normal" if beside else "bold",
            ha="center",
            va="center",
            in_layout=False,
            bbox={"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1},
            arrowprops={"arrowstyle": "-", "linewidth": 0.6, "shrinkA": 0, "shrinkB": 1},
        )
        literal(text, name)
        self._names.append((text, beside))

    def draw(self, renderer: RendererBase) -> None:
        """A name for which there is no room goes where it covers the fewest others."""
        unit = float(np.asarray(renderer.points_to_pixels(1)))
        frame = self._ax.bbox
        points = self._ax.transData.transform(np.reshape([t.xy for t, _ in self._names], (-1, 2)))
        taken = [
            Bbox(np.array([point, point])).padded(2 * _PAD * unit)
            for point, (_, beside) in zip(points, self._names, strict=True)
            if beside
        ]
        for point, (text, _) in zip(points, self._names, strict=True):
            half = np.divide(Text.get_window_extent(text, renderer).size, 2) + _PAD * unit
            centres = point + unit * np.c_[_OFFSETS.real, _OFFSETS.imag]
            low = centres - half
            high = centres + half
            cost = 100 * ((low < frame.min) | (high > frame.max)).any(1)
            for box in taken:
                cost += ((low < box.max) & (high > box.min)).all(1)
            best = cost.argmin()
            text.xyann = _OFFSETS[best].real, _OFFSETS[best].imag
            taken.append(Bbox(np.array([low[best], high[best]])))
