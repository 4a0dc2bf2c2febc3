"""Users' arrays of any kind, as NumPy takes them."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from .frames import to_pandas


def to_numpy(value: Any) -> Any:
    """Tensors as arrays, frames as pandas', and NaN for what is masked or ``pd.NA``."""
    if isinstance(value, torch.Tensor):
        if value.is_floating_point() and value.itemsize < 4 and value.dtype != torch.float16:
            value = value.float()  # NumPy has no bfloat16.
        return value.detach().cpu().numpy()
    if isinstance(value, list | tuple) and any(isinstance(v, np.ma.MaskedArray) for v in value):
        value = np.ma.stack(value)
    if isinstance(value, np.ma.MaskedArray):
        numeric = value.dtype.kind in "fiub"
        holed = value.astype(float if numeric else object) if np.ma.is_masked(value) else None
        value = value.data if holed is None else np.ma.filled(holed, np.nan)
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.where(pd.isna(value), np.nan, value)
    return to_pandas(value)


def to_table(X: Any) -> Any:
    X = to_numpy(X)
    nested = isinstance(X, list | tuple) and (cells := np.array(X, dtype=object)).ndim == 2
    return to_numpy(cells) if nested else X
