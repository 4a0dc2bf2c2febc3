"""The input with some cells replaced: all else as it was, or its table in another format."""

import re
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pandas.io.common import get_handle
from scipy import sparse

from .columns import Dataset
from .formats import lines_of
from .levels import text_of
from .names import format_of, separator_of
from .numbers import MISSING, Column
from .records import patched
from .sheet import Sheet, clean_name
from .writing import put, write_table

if TYPE_CHECKING:
    import pyarrow

_WHOLE = re.compile(r"0|-?[1-9]\d{0,17}")
_FRACTION = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Filling:
    """``new`` has a table's data columns, by the sheet's row numbers. NaN leaves a cell as it is.

    :ivar spreads: whether it replaces every cell, by a number of another meaning and type.
    """

    sheet: Sheet
    data: Dataset
    new: pd.DataFrame
    spreads: bool = False

    def write(self, path: Path | None) -> None:
        kind = format_of(path)
        same = kind == format_of(self.sheet.path)
        try:
            if same and kind == "text" and not self.sheet.aligned:
                self._text(path)
            elif same and kind == "xlsx":
                self._workbook(path)
            elif same and kind == "parquet" and not self.spreads:
                self._parquet(path)
            elif same and kind == "npy":
                self._array(path)
            elif same and kind == "h5ad":
                self._cells(path)
            else:
                write_table(self._table(typed=kind != "text"), path)
        except OSError:
            raise
        except Exception as error:  # Each library has its own errors for what it cannot hold.
            raise ValueError(
                f"cannot write {path.name if path else 'the table'}: {error}"
            ) from error

    def _changes(self, name: str, spelled: bool) -> pd.Series:
        """A column's new cells. A level is as the column has it, and a number may be spelled so."""
        new = self.new[name].dropna()
        if new.dtype.kind not in "fiu":
            cells = self.sheet.cells[name]
            own = dict(zip(text_of(cells), cells, strict=True))
            return pd.Series([own.get(level, level) for level in new], new.index, object)
        if not spelled:
            return new
        template = self.data.templates.get(name, "{}")
        digits = (repr(float(x)).removesuffix(".0").replace(".", self.data.decimal) for x in new)
        return pd.Series([template.format(text) for text in digits], new.index, object)

    def _text(self, path: Path | None) -> None:
        layout = self.sheet.layout
        changes: dict[int, dict[int, str]] = defaultdict(dict)
        for name in self.new:
            for number, text in self._changes(name, spelled=True).items():
                changes[number][self.sheet.places[name]] = str(text)
        sep = layout.sep or ","
        named = separator_of(path)
        keeps = named in (None, separator_of(self.sheet.path)) or (named, sep) == (",", ";")
        encoding = layout.encoding.removesuffix("-sig")  # So a byte-order mark stays, or stays out.
        lines = lines_of(self.sheet.path, encoding, newline="")
        text = patched(lines, changes, sep, sep if keeps else str(named))
        if path is None:
            sys.stdout.write(text.lstrip("\ufeff").replace("\r\n", "\n"))
            return
        with get_handle(path, "wb", compression="infer", is_text=False) as file:
            file.handle.write(text.encode(encoding))

    def _workbook(self, path: Path | None) -> None:
        """Formulas give way to their values, which a workbook that we saved would lack."""
        from openpyxl import load_workbook

        book = load_workbook(self.sheet.path, data_only=True)
        page = book[self.sheet.layout.sheet]
        for name in self.new:
            column = self.sheet.places[name] + 1
            for row, value in self._changes(name, name in self.data.templates).items():
                place = page.cell(row, column).coordinate
                for merged in [own for own in page.merged_cells.ranges if place in own]:
                    page.unmerge_cells(str(merged))
                put(page[place], value)
        book.save(path)

    def _parquet(self, path: Path | None) -> None:
        from pyarrow import parquet

        table = parquet.read_table(self.sheet.path)
        places = {clean_name(name): place for place, name in enumerate(table.column_names)}
        for name in self.new.columns[self.new.notna().any()]:
            place = places[name]
            column = self._arrow(name, table.column(place).combine_chunks())
            table = table.set_column(place, table.field(place).with_type(column.type), column)
        parquet.write_table(table, path)

    def _arrow(self, name: str, old: "pyarrow.Array") -> "pyarrow.Array":
        import pyarrow as pa
        from pyarrow import compute

        coded = pa.types.is_dictionary(old.type)
        plain = old.dictionary_decode() if coded else old
        new = self._changes(name, spelled="string" in str(plain.type))
        values = pa.array((new.round() if pa.types.is_integer(plain.type) else new).tolist())
        kind = values.type if pa.types.is_null(plain.type) else plain.type
        changed = pa.array(np.isin(np.arange(len(old)) + 1, new.index))
        filled = compute.replace_with_mask(plain.cast(kind), changed, values.cast(kind, safe=False))
        if not coded:
            return filled
        levels = pa.concat_arrays([old.dictionary, filled.drop_null()]).unique()
        codes = compute.index_in(filled, levels).cast(old.type.index_type)
        return pa.DictionaryArray.from_arrays(codes, levels, ordered=old.type.ordered)

    def _matrix(self) -> np.ndarray | sparse.csr_matrix:
        matrix = self.sheet.matrix
        matrix = np.zeros(matrix.shape) if self.spreads else matrix.copy()
        new = self.new.to_numpy(float)
        rows, columns = np.nonzero(~np.isnan(new))
        values = new[rows, columns]
        if self.sheet.matrix_names is not None:
            columns = pd.Index(self.sheet.matrix_names).get_indexer(self.new.columns)[columns]
        if len(values):
            matrix[rows, columns] = values if matrix.dtype.kind == "f" else values.round()
        return matrix

    def _array(self, path: Path | None) -> None:
        shape = np.load(self.sheet.path, mmap_mode="r").shape
        with open(str(path), "wb") as file:
            np.save(file, self._matrix().reshape(shape))

    def _cells(self, path: Path | None) -> None:
        from anndata import read_h5ad

        cells = read_h5ad(self.sheet.path)
        cells.X = self._matrix()
        cells.write_h5ad(path, convert_strings_to_categoricals=False)

    def _table(self, typed: bool) -> pd.DataFrame:
        """The header and the rows of data. With ``typed``, text that is numbers becomes numbers."""
        table = self.sheet.cells
        if self.sheet.matrix is not None:
            matrix = self._matrix()
            matrix = matrix.toarray() if sparse.issparse(matrix) else matrix  # type: ignore[union-attr]
            numbers = pd.DataFrame(matrix, table.index, self.sheet.matrix_names or self.new.columns)
            return pd.concat([table, numbers], axis=1)
        table = table.reindex(table.index.union(self.sheet.empty_rows))
        columns = {name: self._column(name, cells, typed) for name, cells in table.items()}
        return pd.DataFrame(columns).rename(columns={"": self.sheet.index_name})

    def _column(self, name: str, cells: pd.Series, typed: bool) -> pd.Series:
        written = format_of(self.sheet.path) != "parquet"
        if name in self.new and self.spreads:
            return self.new[name]
        if name in self.new:
            plain = typed or self.data.decimal != "."
            new = self._changes(name, spelled=not plain and name in self.data.templates)
            if cells.dtype.kind == "f":
                return cells.mask(cells.index.isin(new.index), new.astype(cells.dtype))
            if plain and self.new[name].dtype.kind in "fiu":
                cells = self._numbers(name, cells)
            cells = cells.astype(object)
            cells[new.index] = [_whole_if_so(value) for value in new]
        return _one_type(cells) if typed and (written or name in self.new) else cells

    def _numbers(self, name: str, cells: pd.Series) -> pd.Series:
        """A data column as it was read. Whole numbers keep all their digits."""
        values = Column(name, cells, self.sheet.layout).readable(self.data.decimal)
        found = [
            int(str(cell)) if _WHOLE.fullmatch(str(cell)) else value
            for cell, value in zip(cells, values, strict=True)
        ]
        return pd.Series(found, cells.index, object)


def _whole_if_so(value: object) -> object:
    return (
        int(value) if isinstance(value, float) and value % 1 == 0 and abs(value) < 1e15 else value
    )


def _one_type(cells: pd.Series) -> pd.Series:
    """Numbers if all are plainly so, which ``010`` is not; else as they are, or else text."""
    given = cells[cells.notna() & (cells != "")]
    texts = given.map(str)
    meant = texts[~texts.str.lower().isin(MISSING)] if len(texts) else texts
    if len(meant) and all(map(_WHOLE.fullmatch, meant)):
        found = pd.Series([int(text) for text in meant], meant.index, "Int64")
    elif len(meant) and all(map(_FRACTION.fullmatch, meant)):
        found = meant.astype(float)
    elif all(type(cell) in (int, float) for cell in given):
        found = given.astype(float)
    else:
        found = given if given.map(type).nunique() == 1 else texts
    return found.reindex(cells.index)
