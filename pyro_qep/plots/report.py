"""The pictures that the command writes. They use no pyplot, so they need no screen."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..estimators import QEPLVM
from . import fit, space


def fit_report(
    lvm: QEPLVM, labels: Any, by_row: np.ndarray, by_cell: np.ndarray, row_names: Any
) -> Figure:
    figure = Figure(figsize=(16, 10), dpi=100, layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(1.7, 1))[:, 0]
    panels = top.subplots(1, 2 if lvm.n_active_dims_ > 2 else 1, squeeze=False)[0]
    for ax, axes in zip(panels, ((0, 1), (0, 2)), strict=False):
        space.latent(lvm, labels, axes=axes, ax=ax)
    if len(panels) > 1 and (key := panels[0].get_legend()):
        key.remove()
    top.suptitle(
        "Latent space. Ellipses: two standard deviations. Darker: the decoder is less sure."
    )
    first, second, third, fourth = bottom.subplots(1, 4)
    fit.relevance(lvm, ax=first)
    fit.loadings(lvm, 16, ax=second)
    fit.history(lvm, ax=third)
    fit.distrusted(lvm, by_row, by_cell, fourth, row_names)
    return figure


def validation_report(result: Any) -> Figure:
    figure = Figure(figsize=(9, 8.5), dpi=100, layout="constrained")
    for row, moment in zip(figure.subplots(2, 2), ("mean", "spread"), strict=True):
        for ax, quantity in zip(row, ("distance", "fitted"), strict=True):
            fit.validation(result, quantity, moment, ax=ax)
    figure.suptitle(result.verdict, wrap=True, size=10)
    return figure
