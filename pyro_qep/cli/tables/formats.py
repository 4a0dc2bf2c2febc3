"""One reader a file format."""

import io
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from . import delimited
from .layout import Layout
from .names import extra_for, format_of
from .sheet import Sheet, clean_name, distinct, from_lines

MOST_TEXT_BYTES = 500 * 2**20
MOST_XLSX_BYTES = 50 * 2**20


def read(path: Path, layout: Layout) -> Sheet:
    """Any failure is a ``ValueError`` that names the file."""
    if not path.is_file():
        raise ValueError(
            f"cannot read {path}: " + ("it is a folder" if path.is_dir() else "no such file")
        )
    kind = format_of(path)
    if kind in ("npy", "h5ad") and (layout.skip_rows or layout.skip_footer):
        raise ValueError(f"cannot read {path}: the rows of a .{kind} file cannot be skipped")
    try:
        return replace(_READERS[kind](path, layout), path=path)
    except ImportError as error:
        raise ValueError(f"cannot read {path}: {extra_for(kind)}") from error
    except UnicodeError as error:
        raise ValueError(
            f"cannot read {path}: it is not {layout.encoding.removesuffix('-sig')} text. Name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from error
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise ValueError(f"cannot read {path}: {error}") from error


def _check_size(size: int, most: int) -> None:
    if size > most:
        raise ValueError(f"it holds over {most // 2**20} MB. Save it as npy or Parquet")


def lines_of(path: Path, encoding: str, newline: str | None = None) -> list[str]:
    with get_handle(path, "rb", compression="infer", is_text=False) as file:
        content = file.handle.read(MOST_TEXT_BYTES + 1)
    _check_size(len(content), MOST_TEXT_BYTES)
    return io.TextIOWrapper(io.BytesIO(content), encoding, newline=newline).readlines()


def _text(path: Path, layout: Layout) -> Sheet:
    return delimited.parse(lines_of(path, layout.encoding), layout)


def _xlsx(path: Path, layout: Layout) -> Sheet:
    from openpyxl import load_workbook

    _check_size(path.stat().st_size, MOST_XLSX_BYTES)
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(part.file_size for part in archive.infolist()), MOST_TEXT_BYTES)
    book = load_workbook(path, data_only=True)
    filled = [
        s.title for s in book.worksheets if any(any(c is not None for c in r) for r in s.values)
    ]
    if layout.sheet not in filled and (layout.sheet is not None or len(filled) > 1):
        raise ValueError(f"choose one of its sheets with --sheet: {', '.join(map(repr, filled))}")
    layout = replace(layout, sheet=layout.sheet or next(iter(filled), None))
    rows = book[layout.sheet].values if filled else []
    cells = [["" if c is None else c.strip() if isinstance(c, str) else c for c in r] for r in rows]
    return from_lines(list(enumerate(cells, 1)), layout)


def _annotations(frame: pd.DataFrame) -> pd.DataFrame:
    """Move the index into the columns, unless it only counts the rows."""
    names = [clean_name(name) for name in frame.columns]
    if not isinstance(frame.index, pd.RangeIndex):
        index = [str(name) for name in frame.index.to_flat_index()]
        frame, names = frame.reset_index(drop=True), ["", *names]
        frame.insert(0, "", index, allow_duplicates=True)
    return frame.set_axis(distinct(names), axis=1).set_axis(range(1, len(frame) + 1))


def _parquet(path: Path, layout: Layout) -> Sheet:
    from pyarrow.parquet import read_table

    frame = read_table(path).to_pandas(integer_object_nulls=True)  # Floats would round long ones.
    cells = _annotations(frame).drop(layout.skip_rows, errors="ignore")
    cells = cells.iloc[: -layout.skip_footer or None]
    return Sheet(cells, layout, index_name=str(frame.index.name or ""))


def _npy(path: Path, layout: Layout) -> Sheet:
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    if array.dtype.kind not in "fiub" or not array.ndim or not array.size:
        raise ValueError(f"it holds {array.dtype} of shape {array.shape}, not a table of numbers")
    rows = pd.DataFrame(index=range(1, len(array) + 1))
    return Sheet(rows, layout, array.reshape(len(array), -1))


def _h5ad(path: Path, layout: Layout) -> Sheet:
    from anndata import read_h5ad

    cells = read_h5ad(path)
    if cells.X is None:
        raise ValueError("it has no matrix X")
    names = distinct([clean_name(name) for name in cells.var_names])
    return Sheet(_annotations(cells.obs), layout, cells.X, names)


_READERS: dict[str, Callable[[Path, Layout], Sheet]] = {
    "text": _text,
    "xlsx": _xlsx,
    "parquet": _parquet,
    "npy": _npy,
    "h5ad": _h5ad,
}
