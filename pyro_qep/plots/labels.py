"""Axes, colours for any number of labels, and legends that show them as typed."""

import math
import re
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

MOST_LABELS = 60
_LONGEST = 36
_GREY = (0.7, 0.7, 0.7)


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
    return str(name)[:24].replace("$", r"\$")


def _natural(name: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,18})", name))]


def colours(labels: Any) -> tuple[np.ndarray, dict[str, Any]]:
    """Each point's name, and each name's colour. Rare labels past the limit become one."""
    given = pd.Series(np.asarray(labels, dtype=object))
    names = given.where(given.notna() & (given != ""), "(missing)").astype(str)
    counts = names.value_counts()
    levels = sorted(counts.index[:MOST_LABELS], key=_natural)
    palette = sns.color_palette("tab10" if len(levels) <= 10 else "husl", len(levels))
    if len(levels) > 10:  # Neighbours in the legend differ in lightness too.
        palette = [tuple(c * (1, 0.6)[i % 2] for c in rgb) for i, rgb in enumerate(palette)]
    found = dict(zip(levels, palette, strict=True))
    if len(counts) > MOST_LABELS:
        names, found["(other)"] = names.where(names.isin(levels), "(other)"), _GREY
    return names.to_numpy(), found


def legend(ax: Axes, palette: dict[str, Any], title: object = None) -> None:
    marks = [Line2D([], [], marker="o", linestyle="", color=c) for c in palette.values()]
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
