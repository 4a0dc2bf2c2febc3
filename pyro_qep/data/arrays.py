"""Users' arrays of any kind, as NumPy takes them."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from .frames import to_pandas

Source: TypeAlias = np.ndarray | sparse.csr_array  #: a checked table; an array may be a memory map
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None


class Named(NamedTuple):
    """A matrix that cannot carry the names of its columns, such as a sparse one."""

    values: Source
    names: Sequence[str]
    layer: str | None = None  # of the AnnData that it came from


#: What users pass as a table. A tensor is array-like, and any frame that narwhals knows will do.
TableLike: TypeAlias = ArrayLike | pd.DataFrame | sparse.sparray | Named
#: An array, or a frame of the library that was passed; with ``return_std``, a pair of them.
Result: TypeAlias = Any


def to_numpy(value: Any) -> Any:
    """Tensors as arrays, frames as pandas', and NaN for what is masked or ``pd.NA``."""
    torch = sys.modules.get("torch")  # Whoever has a tensor has imported it; smooth does not.
    if torch and isinstance(value, torch.Tensor):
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
