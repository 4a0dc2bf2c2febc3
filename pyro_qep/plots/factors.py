"""Factors, drawn as each field draws them."""

import math
from typing import Any, Literal

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes

from ..jobs.factors import Factors
from .labels import axes_or_new, plain

_PAINT: dict[str, Any] = {"cmap": "vlag", "interpolation": "nearest"}
_LINE = 9  # points that a column's name needs
_NAMED = 60  # columns that a new figure has room to name


def factors(
    factors: Factors,
    *,
    shape: tuple[int, ...] | Literal["auto"] | None = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Every column's loadings: a sorted heat map, curves for a spectrum, or images for pixels.

    Each factor has its share and, unless it is firm, its verdict. Minor ones are only counted.

    :param shape: ``None`` for the heat map, ``(D,)`` for curves, or an image's
        ``(height, width)``. By default it is ``factors.shape``.
    """
    size = len(factors.loadings)
    shape = factors.shape if shape == "auto" else shape
    if shape is not None and (np.shape(shape) not in ((1,), (2,)) or np.prod(shape) != size):
        raise ValueError(f"shape must be None, ({size},) or an image of {size} pixels, not {shape}")
    summary = factors.summary
    shown = summary[summary["verdict"] != "minor"]
    loadings = factors.loadings[shown.index].to_numpy()
    trends = factors.trends[shown.index].to_numpy()
    names = [
        f"{name}\n{share:.{0 if share >= 0.02 else 1}%}" + f"\n{verdict}" * (verdict != "firm")
        for name, share, verdict in zip(shown.index, shown["share"], shown["verdict"], strict=True)
    ]
    columns = [plain(name) for name in factors.loadings.index]
    height = 4.5 if shape else max(1.6 + 0.14 * min(size, _NAMED), 3.5)
    ax = axes_or_new(ax, (max(6, 2 + 0.6 * len(names)), height))
    ax.grid(False)
    if not names:
        ax.set_axis_off()
    elif shape is None:
        _heat_map(ax, loadings, trends, names, columns)
    elif len(shape) == 1:
        _spectra(ax, loadings, trends, names, columns)
    else:
        _images(ax, loadings.T.reshape(-1, *np.asarray(shape)), names)
    title = f"{len(names) or 'No'} factor" + "s" * (len(names) != 1)
    if len(summary) > len(shown):
        title += f" ({len(summary) - len(shown)} minor, not drawn)"
    if (shown["verdict"] == "arbitrary").any():
        title += ": no simple structure"
    ax.set_title(title)
    return ax


def _heat_map(
    ax: Axes, loadings: np.ndarray, trends: np.ndarray, names: list[str], columns: list[str]
) -> None:
    sizes = np.abs(loadings)
    order = np.lexsort([-sizes.max(1), sizes.argmax(1)])
    image = ax.imshow(loadings[order], vmin=-sizes.max(), vmax=sizes.max(), aspect="auto", **_PAINT)
    ax.figure.colorbar(image, ax.inset_axes((1.03, 0, 0.04, 1)), label="loading")
    firsts = np.flatnonzero(np.diff(sizes.argmax(1)[order], prepend=-1))
    ax.hlines(firsts[1:] - 0.5, -0.5, len(names) - 0.5, color="0.3", linewidth=0.6)
    ax.set_xticks(range(len(names)), names, size=8)
    room = max(int(ax.bbox.height / ax.figure.dpi * 72 / (_LINE - 2)), 1)
    step = 1 if len(order) <= room else math.ceil(len(order) / room * _LINE / (_LINE - 2))
    named = _named(firsts, len(order), step)
    ax.set_yticks(named, [columns[j] for j in order[named]], size=7)
    if step > 1:
        ax.set_ylabel(f"all {len(order):,} columns, {len(named)} of them named", size=8)
        return
    turning = (np.abs(trends) < sizes / 2) & (sizes > sizes.max() / 4)
    for row, factor in np.argwhere(turning[order]):
        ax.text(factor, row, "~", ha="center", va="center", size=9)
    if turning.any():
        ax.set_xlabel("~ rises and falls, or has levels with no order", size=8)


def _named(firsts: np.ndarray, count: int, step: int) -> list[int]:
    """Lines at least ``step`` apart, which start afresh at each factor's strongest column."""
    found: list[int] = []
    for first, end in zip(firsts, [*firsts[1:], count], strict=True):
        start = max(first, found[-1] + step) if found else first
        found += range(start, min(end, max(end - step + 1, start + 1)), step)
    return found


def _spectra(
    ax: Axes, loadings: np.ndarray, trends: np.ndarray, names: list[str], columns: list[str]
) -> None:
    places = np.arange(len(columns))
    scale = 2.2 * np.abs(loadings).max(0)
    for k, colour in enumerate(sns.color_palette("tab10", len(names))):
        size = np.abs(loadings[:, k]) / scale[k]
        ax.axhline(-k, color="0.8", linewidth=0.6)
        ax.fill_between(places, -k - size, -k + size, color=colour, alpha=0.15, linewidth=0)
        ax.plot(places, trends[:, k] / scale[k] - k, color=colour)
    ax.set_yticks(-np.arange(len(names)), [name.replace("\n", " ", 1) for name in names], size=8)
    ticks = np.linspace(0, len(columns) - 1, 6).round().astype(int)
    ax.set_xticks(ticks, [columns[j] for j in ticks], size=8)
    ax.set_xlabel("line: trend; shade: size of the loading; each on its own scale", size=8)
    ax.margins(x=0)


def _images(ax: Axes, images: np.ndarray, names: list[str]) -> None:
    count, height, width = images.shape
    across = min(math.ceil(math.sqrt(1.4 * count * height / width)), count)
    above = max(height // 4, 2)
    beside = max(width // 10, 1)
    sheet = np.full(
        (math.ceil(count / across) * (height + above), across * (width + beside)), np.nan
    )
    for k, (image, name) in enumerate(zip(images, names, strict=True)):
        top = k // across * (height + above) + above
        left = k % across * (width + beside)
        sheet[top : top + height, left : left + width] = image / np.abs(image).max()
        ax.text(left - 0.5, top - 0.6, name.replace("\n", " "), size=7, va="bottom")
    ax.imshow(sheet, vmin=-1, vmax=1, **_PAINT)
    ax.set(xticks=[], yticks=[], frame_on=False)
    ax.set_xlabel("red rises and blue falls; each on its own scale", size=8)
