"""How much each row counts, under the ``poutine.mask`` and ``poutine.scale`` that are active.

A scale that is one number multiplies the whole bound, and so moves no optimum.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from pyro.poutine.mask_messenger import MaskMessenger
from pyro.poutine.scale_messenger import ScaleMessenger
from torch import Tensor

from ..data.rows import Rows
from ..private import handlers
from .marginal import Marginal

WEIGHT = "weight"  #: its name among the side information
_COPIES = 8  # of an average row, where a closed form takes no weights


def _factors() -> list[Tensor]:
    found = []
    for handler in reversed(handlers()):
        if getattr(handler, "isolates", False):
            break
        if isinstance(handler, MaskMessenger) and handler.mask is not True:
            found.append(torch.as_tensor(handler.mask))
        if isinstance(handler, ScaleMessenger) and torch.as_tensor(handler.scale).dim():
            found.append(torch.as_tensor(handler.scale))
    return found


def weighed(rows: Rows, refuse: Callable[[str], None]) -> Rows:
    """The rows with their weights, if any differ. A masked row has only gaps."""
    factors = _factors()
    if not factors:
        return rows
    weight = rows.values.new_ones(len(rows))
    for factor in factors:
        if factor.shape not in ((), (1,), weight.shape):
            raise ValueError(
                f"poutine.mask and poutine.scale need one entry for each of {len(rows)} rows, not "
                f"the shape {tuple(factor.shape)}. Mark single cells as missing by NaN."
            )
        if factor.dim():
            refuse("a poutine.mask or poutine.scale by row")
        weight = weight * factor.detach().to(weight)
    if any(factor.dim() and factor.dtype == torch.bool for factor in factors):
        seen = rows.masked((weight > 0)[:, None].expand_as(rows.values).to(weight))
        rows = replace(rows.holding(rows.values * seen, seen), gaps=torch.ones(seen.size(1)))
    return replace(rows, side=rows.side | {WEIGHT: weight})


def repeated(f: Marginal, rows: Rows) -> tuple[Marginal, Rows]:
    """Copies of the rows in proportion to their weights, to an eighth of the average one."""
    weight = rows.side[WEIGHT]
    counts = (weight * (_COPIES / weight[weight > 0].mean())).round().long()
    index = torch.repeat_interleave(counts)
    copies = rows[index]
    copies.n_table = max(round(float(weight.sum()) * rows.scale), 1)
    return Marginal(f.a[index], f.prior[index], f.inducing), copies
