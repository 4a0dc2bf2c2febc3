"""The page: one file, with its data and scripts inside."""

import json
from collections.abc import Sequence
from importlib.resources import files

import jinja2
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex
from plotly.offline import get_plotlyjs

from ..plots.labels import MOST_LABELS, PALETTE
from ..version import __version__
from . import answers
from .columns import PageColumn, array
from .findings import Findings, even_sample

MOST_COLUMNS = 2000
_MOST_BYTES = 17e6  # of data
_PILOT = 1000  # rows that show how many bytes a row takes
_AXES = {"active": "Active axes", "noise": "Factors of the noise", "off": "Axes that are off"}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["count"] = "{:,}".format
_TEMPLATES.filters["percent"] = lambda share: (
    "under 0.1%" if share < 0.001 else f"{share:.{0 if share >= 0.02 else 1}%}"
)
_TEMPLATES.filters["figure"] = lambda value: f"{float(f'{value:.3g}'):g}"


def render(
    found: Findings,
    title: str,
    colour: str | None,
    axes: tuple[str, str],
    shape: tuple[int, ...] | None,
    said: Sequence[str],
) -> str:
    """:param said: warnings from before the findings."""
    held = np.sort(np.argsort(-found.variances, kind="stable")[:MOST_COLUMNS])
    metadata = [PageColumn.of(column, "Metadata") for _, column in found.metadata.items()]
    columns = [*_of_model(found), *metadata, *_of_table(found, held)]
    rows = _rows_that_fit(found, columns)
    place = {row: position for position, row in enumerate(rows)}
    order = found.order_in_time
    data = _packed(found, columns, rows) | {
        "axes": [found.titles.get(axis, axis) for axis in axes],
        "colour": colour,
        "shape": shape if len(held) == len(found.columns) else None,
        "paths": None,
        "palette": PALETTE,
        "ramp": [to_hex(tint) for tint in colormaps["viridis"](np.linspace(0, 0.95, 64))],
        "mostLevels": MOST_LABELS,
    }
    if order is not None:
        order = order[np.isin(order, rows)]
        steps = np.array([place[row] for row in order], float)
        ends = np.flatnonzero(np.diff(found.table.side["sequence"][order])) + 1
        data["paths"] = array(np.insert(steps, ends, np.nan))
    explained = pd.Series(found.explained, found.columns).dropna().sort_values(kind="stable")
    return _TEMPLATES.get_template("page.html").render(
        title=title,
        version=__version__,
        found=found,
        n_shown=len(rows),
        n_held=len(held),
        n_fitted=found.fit.model.n_rows,
        kinds=found.fit.axis_kinds,
        cards=answers.cards(found, shape),
        least=list(explained[explained < 0.5].items()),
        typical_doubt=np.median(found.doubt),
        typical_oddness=np.median(found.oddness),
        odd=[
            (place[row], row, cells)
            for row, cells in zip(found.oddest, answers.blamed(found), strict=True)
        ],
        warnings=list(dict.fromkeys([*said, *found.warnings])),
        data=data,
        plotly=get_plotlyjs(),
        script=files(__package__).joinpath("page.js").read_text("utf-8"),
        style=files(__package__).joinpath("page.css").read_text("utf-8"),
    )


def _of_model(found: Findings) -> list[PageColumn]:
    groups = ["Map"] * 2 + ["Factors"] * len(found.factors.shares)
    groups += [_AXES[kind] for kind in found.fit.axis_kinds]
    made = [
        PageColumn(
            title, group, found.places[axis].to_numpy(), spreads=found.spreads[axis].to_numpy()
        )
        for (axis, title), group in zip(found.titles.items(), groups, strict=True)
    ]
    made.append(PageColumn("doubt", "Rows", found.doubt))
    made.append(PageColumn("oddness", "Rows", found.oddness))
    made.append(PageColumn("row", "Rows", found.numbers))
    if found.order_in_time is not None:
        dates = found.fit.schema.side.dates in (True, "dates")
        made.append(PageColumn("time", "Rows", found.table.side["time"], dates=dates))
    return made


def _of_table(found: Findings, held: np.ndarray) -> list[PageColumn]:
    kinds = found.fit.schema.columns.kinds
    made = []
    for j in held:
        levels = kinds[j].levels if kinds else None
        texts = [str(level) for level in levels] if levels else None
        made.append(PageColumn(found.columns[j], "Table", found.cells[:, j], texts))
    return made


def _packed(found: Findings, columns: list[PageColumn], rows: np.ndarray) -> dict[str, object]:
    names = None if found.names is None else found.names[rows].tolist()
    return {"columns": [column.packed(rows) for column in columns], "names": names}


def _rows_that_fit(found: Findings, columns: list[PageColumn]) -> np.ndarray:
    """With the oddest among them, and shuffled, so that no group is drawn over all the others."""
    pilot = even_sample(len(found.rows), _PILOT)
    row_bytes = len(json.dumps(_packed(found, columns, pilot))) / len(pilot)
    rows = np.union1d(even_sample(len(found.rows), int(_MOST_BYTES / row_bytes)), found.oddest)
    return np.random.default_rng(0).permutation(rows)
