"""The report, as users hold it."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..data.arrays import TableLike
from ..data.side import outside_inference_mode, with_side
from ..estimators import QEPLVM
from ..files import PathLike, atomic
from ..fit.checking import opened
from ..plots.labels import MOST_LABELS, MOST_NAMES
from ..text import listed
from . import figures, page
from .findings import Findings
from .metadata import framed, row_names, side_within

_TITLE = "The latent space"


@dataclass(frozen=True, repr=False)
class Report:
    """What :func:`report` returns. It shows as the page in a notebook."""

    findings: Findings
    title: str = _TITLE
    labels: Sequence[str] = ()
    axes: Sequence[str] | None = None
    named: Sequence[int] = ()  # positions in the table
    shape: tuple[int, ...] | None = None
    warnings: Sequence[str] = ()  # from before the findings

    def __post_init__(self) -> None:
        figures.checked_axes(self.findings, self.axes)
        for label in self.labels:
            figures.labels_of(self.findings, label)

    @property
    def _shape(self) -> tuple[int, ...] | None:
        return self.shape or self.findings.factors.shape

    @property
    def _axes(self) -> tuple[str, str]:
        return figures.checked_axes(self.findings, self.axes)

    def _latent(self, label: str | None) -> figures.Panel:
        named = np.searchsorted(self.findings.rows, self.named).tolist()
        return partial(figures.latent, self.findings, label, self._axes, named)

    @outside_inference_mode
    def to_html(self) -> str:
        """The page, which needs no other file and no network."""
        label = next(iter(self.labels), None)
        return page.render(self.findings, self.title, label, self._axes, self._shape, self.warnings)

    @outside_inference_mode
    def overview(self) -> Figure:
        """The rows, the factors, the axes, the training and the oddest rows, on one sheet."""
        main = self._latent(next(iter(self.labels), None))
        return figures.overview(self.findings, main, self._shape)

    def figures(self) -> dict[str, Figure]:
        """``latent`` or ``latent_LABEL`` for each label, ``factors``, ``oddest``, and ``paths``."""
        found = self.findings
        made: dict[str, Figure] = {}
        labels: Sequence[str | None] = self.labels or [None]
        for label in labels:
            name = re.sub(r"\W+", "_", f"latent {label or ''}"[:60]).rstrip("_")
            while name.casefold() in map(str.casefold, made):
                name += "_"
            made[name] = figures.alone(self._latent(label), (7, 5))
        height = 4.5 if self._shape else np.clip(1.6 + 0.14 * len(found.columns), 3.5, 10)
        made["factors"] = figures.alone(partial(figures.factors, found, self._shape), (7, height))
        made["oddest"] = figures.alone(partial(figures.oddest, found), (7, 4.5))
        if found.order_in_time is not None:
            made["paths"] = figures.alone(partial(figures.paths, found), (7, 3.5))
        return made

    def save(self, path: PathLike) -> None:
        """The page as ``.html``, or the overview as ``.pdf``, ``.svg`` or ``.png``."""
        suffix = Path(path).suffix.lower().removeprefix(".")
        if suffix in figures.FORMATS:
            figures.save(self.overview(), path)
        elif suffix in ("html", "htm"):
            with atomic(path) as temporary:
                temporary.write_text(self.to_html(), "utf-8", "replace")
        else:
            raise ValueError(f"cannot write {path}: a report is .html, .pdf, .svg or .png")

    def save_figures(self, folder: PathLike, format: str = "pdf") -> list[Path]:
        """Write each of ``figures()`` into a folder. In a PDF or an SVG, text stays text."""
        if format not in figures.FORMATS:
            raise ValueError(f"format must be one of {listed(figures.FORMATS)}, not {format!r}")
        made = {Path(folder, f"{name}.{format}"): own for name, own in self.figures().items()}
        Path(folder).mkdir(parents=True, exist_ok=True)
        for path, figure in made.items():
            figures.save(figure, path)
        return list(made)

    def _repr_html_(self) -> str:
        return (
            f'<iframe title="{html.escape(self.title)}" sandbox="allow-scripts allow-downloads" '
            f'style="width: 100%; height: 60rem; border: 0" srcdoc="{html.escape(self.to_html())}">'
            "</iframe>"
        )

    def __repr__(self) -> str:
        return f"A report on {self.findings.n_rows:,} rows: {self.findings.dimension}"


def positions(wanted: Sequence[object], names: pd.Series | None, numbers: range) -> list[int]:
    """Of the rows with these names or, failing that, these numbers."""
    found: list[int] = []
    for name in map(str, wanted):
        own = [] if names is None else np.flatnonzero(names == name).tolist()
        if not own and not (name.isdecimal() and int(name) in numbers):
            raise ValueError(f"no row has the name or the number {name!r}")
        found += own or [numbers.index(int(name))]
    if len(found) > MOST_NAMES:
        raise ValueError(f"a figure has room to name {MOST_NAMES} rows, not {len(found)}")
    return found


@with_side
def report(
    lvm: QEPLVM,
    X: TableLike,
    metadata: TableLike | None = None,
    *,
    label: str | Sequence[str] | None = None,
    axes: str | Sequence[str] | None = None,
    name_rows: Sequence[object] = (),
    title: str = _TITLE,
    **side: object,
) -> Report:
    """A page to explore and figures to publish, of the rows X: the training rows, or any others.

    The page holds X's values in the model's columns, and all of ``metadata``. Side information is
    as in ``fit``; if it is not passed, columns of ``metadata`` with the same names stand for it.

    :param metadata: other columns, one entry a row, to colour by and to relate to the factors.
    :param label: what to colour by, with a figure for each: columns of ``metadata`` or X,
        ``"doubt"`` or ``"oddness"``. By default, the first of ``metadata`` with few values.
    :param axes: ``"map"``, or two axes or factors, such as ``("z1", "z3")`` or ``("f1", "f2")``.
    :param name_rows: rows to name in the figures, by name or by position.
    """
    if not isinstance(lvm, QEPLVM):
        raise TypeError(f"report takes a fitted QEPLVM, not {type(lvm).__name__}")
    fit = lvm._fit
    n_rows = np.shape(opened(X)[0])[0]
    frame = framed(metadata, X, n_rows)
    given = {name: part for name, part in side.items() if part is not None}
    table = fit.read(X, **side_within(frame, fit.schema.side) | given)
    names = row_names(X, frame)
    wanted = [name_rows] if isinstance(name_rows, str) else name_rows
    named = positions(wanted, names, range(n_rows))
    if label is None:
        few = [name for name in frame if 2 <= frame[name].nunique() <= min(MOST_LABELS, n_rows / 2)]
        label = (few or list(frame.select_dtypes("number")))[:1]
    labels = [label] if isinstance(label, str) else list(label)
    return Report(Findings(lvm, table, frame, names, keep=named), title, labels, axes, named)
