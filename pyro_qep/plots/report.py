"""The pictures that the command writes. They use no pyplot, so they need no screen."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..estimators import QEPLVM
from ..jobs.dimension import dimension
from . import fit, shapes, space, time


def fit_report(
    lvm: QEPLVM,
    labels: Any,
    by_row: np.ndarray,
    by_cell: pd.DataFrame,
    image_shape: Any = None,
) -> Figure:
    figure = Figure(figsize=(16, 10), dpi=100, layout="constrained")
    figure.suptitle(f"The table has {lvm._fit.derived(dimension)}", size=16)
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(1.7, 1))[:, 0]
    beside: list[Callable[..., Any]] = []
    if lvm.n_active_dims_ > 2:
        beside.append(
            lambda ax: space.overview(lvm, labels, ax=ax).set_title("The map of all axes")
        )
    if image_shape and lvm.embedding_.shape[1] > 1:
        beside.append(
            lambda ax: shapes.decoded_grid(lvm, image_shape, size=14, ax=ax).set_title(
                "Images decoded over z1 and z2"
            )
        )
    if lvm._fit.schema.side.timed:
        beside.append(partial(time.trajectories, lvm))
    main, *others = top.subplots(1, 1 + len(beside), squeeze=False)[0]
    space.latent(lvm, labels, axes=(0, 1), ax=main)
    main.set_title("Ellipses: two standard deviations. Darker: the decoder is less sure.")
    for draw, ax in zip(beside, others, strict=True):
        draw(ax=ax)
    if lvm.n_active_dims_ > 2 and (key := main.get_legend()):
        key.remove()
    first, second, third, fourth = bottom.subplots(1, 4)
    (fit.views if lvm.views else fit.relevance)(lvm, ax=first)
    fit.loadings(lvm, 16, ax=second)
    fit.history(lvm, ax=third)
    fit.distrusted(by_row, by_cell, fourth)
    return figure


def validation_report(result: Any) -> Figure:
    figure = Figure(figsize=(9, 8.5), dpi=100, layout="constrained")
    for row, moment in zip(figure.subplots(2, 2), ("mean", "spread"), strict=True):
        for ax, quantity in zip(row, ("distance", "fitted"), strict=True):
            fit.validation(result, quantity, moment, ax=ax)
    figure.suptitle(result.verdict, wrap=True, size=10)
    return figure
