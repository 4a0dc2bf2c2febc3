"""Axes, colours and markers for any number of labels, and legends that show them as typed."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ..data import frames

MOST_LABELS = 60
FEW_LEVELS = 12  # distinct whole numbers, up to which they are labels and not amounts
MOST_NAMES = 50  # of rows, in one picture
#: Okabe and Ito's colours for colour-blind readers, with a darker yellow, and two of Tol's. Their
#: number and the markers' have no common factor, so each of ``MOST_LABELS`` has a pair of its own.
PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#222222"]
PALETTE += ["#c7b800", "#882255", "#332288"]
MARKERS = "osD^Pv*"
_LONGEST = 36
GREY = "#b3b3b3"


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (6, 4)) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def axis_name(axis: int, kinds: list[str]) -> str:
    return f"z{axis + 1}" + {"active": "", "noise": " (noise factor)", "off": " (off)"}[kinds[axis]]


def literal(text: Any, label: object) -> None:
    """Set a Matplotlib text, so that neither ``$`` nor a leading underscore means anything."""
    name = str(label)
    shown = name if len(name) <= _LONGEST else name[: _LONGEST - 1] + "…"
    text.set(text=shown, parse_math=False, usetex=False)


def plain(name: object) -> str:
    """Tick labels are rebuilt at each draw, so their dollars are escaped instead."""
    text = str(name)
    return (text if len(text) <= 24 else text[:23] + "…").replace("$", r"\$")


def natural(name: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,18})", name))]


def styles(labels: pd.Series) -> tuple[np.ndarray, dict[str, tuple[str, str]]]:
    """Each point's name, and each name's colour and marker. Rare labels past the limit are one."""
    missing = labels.isna() | (labels.astype(object) == "")
    names = pd.Series([str(frames.plain(label)) for label in labels[~missing]], dtype=object)
    levels = sorted(names.value_counts().index[:MOST_LABELS], key=natural)
    if isinstance(labels.dtype, pd.CategoricalDtype):
        declared = [str(level) for level in frames.declared_levels(labels)]
        levels.sort(key=declared.index)
    found = dict(zip(levels, zip(cycle(PALETTE), cycle(MARKERS)), strict=False))
    shown = np.full(len(labels), "(missing)", object)
    shown[~missing] = names.where(names.isin(levels), "(other)")
    rest = {"(other)": (GREY, "s"), "(missing)": (GREY, "P")}
    return shown, found | {name: style for name, style in rest.items() if name in shown}


def legend(
    ax: Axes, palette: Mapping[str, Any], title: object = None, markers: Sequence[str] = "o"
) -> None:
    marks = [
        Line2D([], [], marker=marker, linestyle="", color=colour)
        for colour, marker in zip(palette.values(), cycle(markers))
    ]
    box = ax.legend(
        marks,
        ["x"] * len(marks),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=math.ceil(len(marks) / 25),
        fontsize="small" if len(marks) <= 15 else "x-small",
        frameon=False,
        title="x" if title else None,
        handletextpad=0.1,
        columnspacing=0.5,
    )
    for text, name in zip(box.get_texts(), palette, strict=True):
        literal(text, name)
    if title:
        literal(box.get_title(), title)
