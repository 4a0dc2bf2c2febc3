"""One reader a file format."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from .sheet import Layout, Line, Sheet, check_distinct, clean_name, from_lines, named

MOST_TEXT_BYTES = 500 * 2**20
MOST_XLSX_BYTES = 50 * 2**20
_SEPARATORS = "\t;|,"  # On a tie the first wins: a comma may be a decimal mark.


def read(path: Path, layout: Layout) -> Sheet:
    """Any failure is a ``ValueError`` that names the file."""
    if not path.is_file():
        raise ValueError(
            f"cannot read {path}: " + ("it is a folder" if path.is_dir() else "no such file")
        )
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".npz", ".gz", ".zip", ".qep"):
        raise ValueError(f"cannot read {path}: a table is CSV, TSV, xlsx, Parquet, npy or h5ad")
    try:
        return _READERS.get(suffix, _text)(path, layout)
    except ImportError as error:
        extra = "anndata" if suffix == ".h5ad" else "tables"
        raise ValueError(
            f"cannot read {path}: install pyro_qep with the extra [{extra}]"
        ) from error
    except UnicodeError as error:
        raise ValueError(
            f"cannot read {path}: it is not {layout.encoding.removesuffix('-sig')} text. Name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from error
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise ValueError(f"cannot read {path}: {error}") from error


def _check_size(path: Path, most: int) -> None:
    if path.stat().st_size > most:
        raise ValueError(f"it is over {most // 2**20} MB. Save it as npy or Parquet")


def _split(text: str, sep: str, strict: bool) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=sep, skipinitialspace=True)
    last = 0
    for cells in reader:
        if strict and reader.line_num > last + 1:  # A quoted cell ran over several lines.
            inner = (line for cell in cells for line in cell.split("\n")[1:])
            if any(line.count(sep) >= max(len(cells) - 1, 1) for line in inner):
                raise ValueError(f"a quotation mark on line {last + 1} is not closed")
        last = reader.line_num
        yield reader.line_num, [cell.strip() for cell in cells]


def _separator(text: str) -> str:
    def regularity(sep: str) -> float:
        lines = islice(_split(text[: 2**21], sep, strict=False), 200)
        try:
            widths = Counter(len(cells) for _, cells in lines if any(cells))
        except csv.Error:  # With the wrong separator, a wide line is one huge field.
            return 0
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        return (width > 1) * count / max(widths.total(), 1)

    scores = {sep: regularity(sep) for sep in _SEPARATORS}
    scores[","] = 0.8 * scores[","] + 1e-9
    return max(scores, key=scores.__getitem__)


def _text(path: Path, layout: Layout) -> Sheet:
    _check_size(path, MOST_TEXT_BYTES)
    text = path.read_text(layout.encoding)
    if "\0" in text:
        raise UnicodeError
    sep = layout.sep
    if hint := re.match(r'"?sep=(.)"?\n', text):  # Excel's line, kept blank so that lines count.
        sep, text = sep or hint[1], text[hint.end() - 1 :]
    sep = sep or _separator(text)
    if layout.decimal is None and sep != ";" and ('"' if sep == "," else ",") not in text:
        layout = replace(layout, decimal=".")  # No cell can hold a comma.
    return from_lines(list(_split(text, sep, strict=True)), replace(layout, sep=sep))


def _xlsx(path: Path, layout: Layout) -> Sheet:
    from openpyxl import load_workbook

    _check_size(path, MOST_XLSX_BYTES)
    book = load_workbook(path, data_only=True)
    filled = [
        s.title for s in book.worksheets if any(any(c is not None for c in r) for r in s.values)
    ]
    if layout.sheet not in filled and (layout.sheet is not None or len(filled) > 1):
        raise ValueError(f"choose one of its sheets with --sheet: {', '.join(map(repr, filled))}")
    rows = book[layout.sheet or filled[0]].values if filled else []
    lines = [
        (
            number,
            [
                "" if cell is None else cell.strip() if isinstance(cell, str) else cell
                for cell in row
            ],
        )
        for number, row in enumerate(rows, 1)
    ]
    return from_lines(lines, layout)


def _annotations(frame: pd.DataFrame) -> pd.DataFrame:
    """Move the index into the columns, unless it only counts the rows."""
    names = [clean_name(name) for name in frame.columns]
    if not isinstance(frame.index, pd.RangeIndex):
        index = [str(name) for name in frame.index.to_flat_index()]
        frame, names = frame.reset_index(drop=True), ["", *names]
        frame.insert(0, "", index, allow_duplicates=True)
    return named(frame, names).set_axis(range(1, len(frame) + 1))


def _parquet(path: Path, layout: Layout) -> Sheet:
    return Sheet(_annotations(pd.read_parquet(path)), layout)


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
    names = [clean_name(name) for name in cells.var_names]
    check_distinct(names)
    return Sheet(_annotations(cells.obs), layout, cells.X, names)


_READERS: dict[str, Callable[[Path, Layout], Sheet]] = {
    ".xlsx": _xlsx,
    ".parquet": _parquet,
    ".pq": _parquet,
    ".npy": _npy,
    ".h5ad": _h5ad,
}
