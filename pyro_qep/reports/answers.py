"""What the page says of each factor, and of each odd row."""

import base64
import io
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.image import imsave

from .findings import Findings

_BARS = 10
_BLAMED = 3
_LEVEL = 0.05


@dataclass(frozen=True)
class Bar:
    column: str
    loading: float
    width: float  # as a share of the greatest
    turns: bool  # The column has no steady trend, or has levels with no order.


@dataclass(frozen=True)
class Card:
    """One factor. It has a ``curve`` for a spectrum, and an ``image`` for pixels."""

    name: str
    share: float
    verdict: str
    bars: list[Bar]
    relations: list[dict[str, object]] | None  # None if there was nothing to relate it to
    curve: str | None
    image: str | None

    @property
    def leading(self) -> list[Bar]:
        return [bar for bar in self.bars[:5] if abs(bar.loading) > abs(self.bars[0].loading) / 2]


@dataclass(frozen=True)
class Cell:
    column: str
    value: str
    expected: float
    score: float


def cards(found: Findings, shape: tuple[int, ...] | None) -> list[Card]:
    factors = found.factors
    relations = found.relations()
    clear = relations[relations["p_value"] < _LEVEL].sort_values("effect", key=lambda e: -e.abs())
    greatest = np.abs(factors.loadings.to_numpy()).max(initial=1e-300)
    made = []
    for name, line in factors.summary.iterrows():
        loadings = factors.loadings[name].to_numpy()
        trends = factors.trends[name].to_numpy()
        sizes = np.abs(loadings)
        turns = np.abs(trends) < sizes / 4
        bars = [
            Bar(found.columns[j], loadings[j], sizes[j] / greatest, turns[j])
            for j in np.argsort(-sizes, kind="stable")[:_BARS]
        ]
        own = clear[clear["factor"] == name].head(4)
        related = own.astype(object).where(pd.notna(own), None).to_dict("records")
        related = related if len(relations) else None
        curve = _curve(trends) if shape and len(shape) == 1 else None
        image = _image(loadings.reshape(shape)) if shape and len(shape) == 2 else None
        made.append(Card(name, line["share"], line["verdict"], bars, related, curve, image))
    return made


def _curve(values: np.ndarray) -> str:
    """The points of an SVG polyline, 100 wide and from -1 to 1 high."""
    heights = -values / np.abs(values).max(initial=1e-300)
    return " ".join(map("{:.2f},{:.3f}".format, np.linspace(0, 100, len(values)), heights))


def _image(pixels: np.ndarray) -> str:
    file = io.BytesIO()
    most = np.abs(pixels).max()
    imsave(file, pixels, -most, most, "RdBu_r", "png", origin="upper")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def blamed(found: Findings) -> list[list[Cell]]:
    """For each of the oddest rows, its worst cells: those with half the worst one's score."""
    rows = found.oddest
    kinds = found.fit.schema.columns.kinds
    made = []
    for values, expected, scores in zip(
        found.table.subset(rows).cells,
        found.expected(rows),
        np.nan_to_num(np.abs(found.surprise[rows])),
        strict=True,
    ):
        cells = []
        for j in np.argsort(-scores, kind="stable")[:_BLAMED]:
            levels = kinds[j].levels if kinds else None
            if scores[j] > scores.max() / 2:
                value = str(levels[int(values[j])]) if levels else f"{values[j]:.6g}"
                cells.append(Cell(found.columns[j], value, expected[j], scores[j]))
        made.append(cells)
    return made
