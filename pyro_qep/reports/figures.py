"""The figures, fit to print. They use no pyplot, so they need no screen."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import plots
from ..files import PathLike, atomic
from ..plots import fit, space, time
from ..text import listed
from .findings import Findings

FORMATS = ("pdf", "svg", "png")
Panel = Callable[..., object]  # It draws on ``ax``.


def save(figure: Figure, path: PathLike) -> None:
    """With text as text."""
    with rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}), atomic(path) as temporary:
        dpi = figure.dpi if Path(path).suffix.lower() == ".png" else 300
        figure.savefig(temporary, dpi=dpi)


def alone(panel: Panel, size: tuple[float, float]) -> Figure:
    figure = Figure(figsize=size, dpi=300, layout="constrained")
    panel(ax=figure.subplots())
    return figure


def checked_axes(found: Findings, axes: Sequence[str] | None) -> tuple[str, str]:
    if axes is None:
        return found.first_axes
    first, *rest = ["map1", "map2"] if axes == "map" else axes
    if len(rest) != 1 or first in rest or not {first, *rest} <= set(found.places):
        raise ValueError(
            f"axes must be 'map' or two of {listed(found.places.columns[2:], 30)}, not {axes!r}"
        )
    return first, rest[0]


def labels_of(found: Findings, name: str | None) -> pd.Series | None:
    """A column of the metadata or the table, an axis, or the rows' doubt or oddness."""
    if name is None or name in found.metadata:
        return None if name is None else found.metadata[name]
    if name in found.columns:
        cells = found.fit.schema.columns.decode(found.cells, None)
        return pd.Series(cells[:, found.columns.index(name)], name=name).infer_objects()
    own = found.places.assign(doubt=found.doubt, oddness=found.oddness)
    if name not in own:
        known = [*found.metadata, "doubt", "oddness", *found.columns]
        raise ValueError(f"there is no column {name!r} to colour by. There are {listed(known, 20)}")
    return own[name]


def latent(
    found: Findings, label: str | None, axes: tuple[str, str], named: Sequence[int], ax: Axes
) -> None:
    """:param named: positions among the findings' rows."""
    points = found.places.assign(row=found.numbers)[list(axes)].to_numpy()
    spreads = found.spreads.assign(row=0.0)[list(axes)].to_numpy()
    names = {row: found.name(row) for row in named}
    count = space.draw_rows(ax, points, spreads, labels_of(found, label), names)
    ax.set(xlabel=found.titles[axes[0]], ylabel=found.titles.get(axes[1], axes[1]))
    if axes[0].startswith("map"):
        ax.set(xticks=[], yticks=[])
    sample = f"An even sample of {len(found.rows):,} of {found.n_rows:,} rows. " * found.sampled
    ax.set_title(f"{sample}Rings: two standard deviations, for {count} rows at random.", size=8)


def factors(found: Findings, shape: tuple[int, ...] | None, ax: Axes) -> None:
    named = copy(found.factors)
    named.loadings = named.loadings.set_axis(found.columns)  # If the table has no names.
    plots.factors(named, shape=shape, ax=ax)


def oddest(found: Findings, ax: Axes) -> None:
    rows = found.oddest
    cells = pd.DataFrame(found.surprise[rows], [found.name(row) for row in rows], found.columns)
    fit.distrusted(found.oddness[rows], cells, ax)


def paths(found: Findings, ax: Axes) -> None:
    side = found.table.side
    dates = found.fit.schema.side.dates in (True, "dates")
    moments = pd.to_datetime(side["time"], unit="s") if dates else side["time"]
    jumps = getattr(found.lvm, "jump_proba_", None) if found.trained else None
    jumps = None if jumps is None else jumps[found.rows]
    mean, std = (part[:, :3] for part in found.embedding)
    time.draw_paths(ax, moments, side["sequence"], mean, std, found.fit.axis_kinds, jumps)


def overview(found: Findings, main: Panel, shape: tuple[int, ...] | None) -> Figure:
    """Everything on one sheet, round the ``main`` picture of the rows."""
    lvm = found.lvm
    figure = Figure(figsize=(16, 10), dpi=100, layout="constrained")
    figure.suptitle(f"The table has {found.dimension}\n{found.fit.describe_axes()}", size=14)
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(2.2, 1))[0]
    top, bottom = left.subfigures(2, 1, height_ratios=(1.8, 1))
    panels = [main]
    numeric = not found.fit.schema.columns.with_levels
    if shape and len(shape) == 2 and lvm.n_components > 1 and numeric:
        panels.append(partial(_decoded, found, (shape[0], shape[1])))
    if found.order_in_time is not None:
        panels.append(partial(paths, found))
    widths = [1.4] + [1] * (len(panels) - 1)
    places = top.subplots(1, len(panels), squeeze=False, width_ratios=widths)[0]
    for panel, ax in zip(panels, places, strict=True):
        panel(ax=ax)
    first, second, third = bottom.subplots(1, 3)
    (fit.views if lvm.views else fit.relevance)(lvm, ax=first)
    fit.history(lvm, ax=second)
    oddest(found, third)
    factors(found, shape, right.subplots())
    return figure


def _decoded(found: Findings, shape: tuple[int, int], ax: Axes) -> None:
    plots.decoded_grid(found.lvm, shape, size=14, ax=ax).set_title("Decoded images", size=8)
