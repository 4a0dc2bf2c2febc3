"""The picture that ``validate`` writes. It uses no pyplot, so it needs no screen."""

from typing import Any

from matplotlib.figure import Figure

from . import fit


def validation_report(result: Any) -> Figure:
    figure = Figure(figsize=(9, 8.5), dpi=100, layout="constrained")
    for row, moment in zip(figure.subplots(2, 2), ("mean", "spread"), strict=True):
        for ax, quantity in zip(row, ("distance", "fitted"), strict=True):
            fit.validation(result, quantity, moment, ax=ax)
    figure.suptitle(result.verdict, wrap=True, size=10)
    return figure
