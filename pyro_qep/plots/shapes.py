"""What the decoder draws, and what the density looks like."""

from collections.abc import Iterable

import numpy as np
import seaborn as sns
import torch
from matplotlib.axes import Axes

from ..distributions import QExponential
from ..estimators import QEPLVM
from .labels import axes_or_new, axis_name
from .space import checked_axes, plane


def decoded_grid(
    lvm: QEPLVM,
    image_shape: tuple[int, int],
    *,
    size: int = 10,
    axes: tuple[int, int] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """Images decoded over a grid of two axes. The other axes follow the rows nearby."""
    axes, (height, width) = checked_axes(lvm, axes), image_shape
    if height * width != lvm.n_features_in_:
        raise ValueError(f"{lvm.n_features_in_} columns do not make an image of {image_shape}")
    first, second = (
        np.linspace(low, high, size)
        for low, high in np.quantile(lvm.embedding_[:, axes], [0.03, 0.97], 0).T
    )
    images = lvm.inverse_transform(plane(lvm, axes, first, second)[::-1].reshape(size**2, -1))
    gutters = (0, 0), (0, 0), (0, 1), (0, 1)
    tiles = np.pad(images.reshape(size, size, height, width), gutters, constant_values=np.nan)
    sheet = tiles.swapaxes(1, 2).reshape(size * (height + 1), -1)
    ax = axes_or_new(ax, (6, 6 * height / width))
    sns.heatmap(sheet, cmap="Greys", robust=True, cbar=False, square=True, rasterized=True, ax=ax)
    ax.set(
        xticks=[],
        yticks=[],
        xlabel=axis_name(axes[0], lvm.axis_kinds_),
        ylabel=axis_name(axes[1], lvm.axis_kinds_),
    )
    return ax


def densities(
    qs: Iterable[float] = (0.5, 1, 1.5, 2, 3), *, scaling: str = "unit", ax: Axes | None = None
) -> Axes:
    """The scalar density for several q, on a log scale. At 0 it is infinite for q < 2."""
    ax, values, qs = axes_or_new(ax), torch.linspace(-5, 5, 500, dtype=torch.float64), list(qs)
    for q, colour in zip(qs, sns.color_palette("viridis", len(qs)), strict=True):
        density = QExponential(values.new_zeros(()), 1, q, scaling).log_prob(values).exp()
        sns.lineplot(x=values.numpy(), y=density.numpy(), color=colour, label=f"q = {q:g}", ax=ax)
    ax.set(yscale="log", ylim=(1e-4, 10), xlabel="value", ylabel="density")
    return ax
