"""Turning cells into numbers, without a silent guess."""

import re
from numbers import Real

import numpy as np
import pandas as pd

from .layout import Layout

MISSING = {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "nil"}
MISSING |= {"missing", "?", ".", "-", "--", "\u2013", "\u2014", "\\n"}
_SPACES = "[ '\u00a0\u202f\u2009\u2019]"
_EXPONENT = r"(?:[eE][-+]?\d+)?"


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:(?:\{grouping}|{_SPACES})\d{{3}})+|\d+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:\{decimal}\d*)?|\{decimal}\d+){_EXPONENT}", re.ASCII)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = re.compile(r"[-+.0-9eEna]*")
_CODE = re.compile(rf"[-+]?((\d+\.?\d*|\.\d+){_EXPONENT}|inf)")
_DECORATED = re.compile(  # but no date, such as 05.01.2024
    r"(?!\d+\.\d\d?\.\d)(?:[-+(≤≥]|[<>]=?)?[$€£]? ?-?\d[\d.,]* ?[-%$€£)]?|[-+]?inf(inity)?",
    re.IGNORECASE,
)
_SIGNED = re.compile(r"\(?[-+]?([$€£¥]) ?-?[\d.,].*|.*\d ?([%$€£¥])\)?")


def is_number(cell: object) -> bool:
    """Whether a cell is meant as a number, in any notation."""
    text = str(cell).replace("\u2212", "-")
    return text[-1:] != "," and any(p.fullmatch(text) for p in (*_PATTERNS.values(), _DECORATED))


def _sign(text: str) -> str:
    match = _SIGNED.fullmatch(text)
    return (match[1] or match[2]) if match else ""


def _plain(cells: pd.Series, layout: Layout) -> np.ndarray | None:
    """The cells as floats, if that takes no judgement. Most columns go this quick way."""
    if cells.dtype.kind in "fiu":
        return cells.to_numpy(float, na_value=np.nan, copy=True)
    try:
        texts = ["nan" if cell in ("", "NA") else cell for cell in cells.tolist()]
        if layout.decimal == "." and _PLAIN.fullmatch("".join(texts)):
            return np.array(texts, float)
    except (TypeError, ValueError):
        pass
    return None


def missing_codes(layout: Layout) -> list[float]:
    """The numbers among the marks of a missing value."""
    return [float(text) for text in layout.na if _CODE.fullmatch(text.lower())]


class Column:
    """One column: ``values`` has the cells that are plainly numbers, and ``texts`` the rest."""

    texts = pd.Series(dtype=object)
    unit = ""  # a percent or currency sign that all its numbers have
    template = "{}"  # where that sign goes
    reads = dict.fromkeys(_PATTERNS, pd.Series(dtype=bool))  # which texts each decimal mark reads

    def __init__(self, name: str, cells: pd.Series, layout: Layout) -> None:
        self.name, self.cells, self.na = name, cells, [text.lower() for text in layout.na]
        self.codes = missing_codes(layout)
        plain = _plain(cells, layout)
        self.values = np.full(len(cells), np.nan) if plain is None else plain
        if plain is None:
            self._sort(cells.astype(object).reset_index(drop=True).dropna())

    def _sort(self, cells: pd.Series) -> None:
        typed = np.array([isinstance(c, Real) and not isinstance(c, bool) for c in cells], bool)
        self.values[cells.index[typed]], cells = cells[typed].astype(float), cells[~typed]
        stripped = [str(cell).strip().replace("\u2212", "-") for cell in cells]
        texts = pd.Series(stripped, cells.index, object)
        self.texts = texts[~texts.str.lower().isin(MISSING | set(self.na))]
        signs = (_sign(text) for text in self.texts if _sign(text) or is_number(text))
        if not typed.any() and (unit := next(signs, "")) and all(sign == unit for sign in signs):
            bare = self.texts.str.replace(f" ?[{unit}] ?", "", n=1, regex=True)
            first = next(text for text in self.texts if _sign(text))
            space = " " * (f" {unit}" in first or f"{unit} " in first)
            after = first.rstrip(")").endswith(unit)
            self.template = f"{{}}{space}{unit}" if after else f"{unit}{space}{{}}"
            self.unit, self.texts = unit, bare.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
        self.reads = {m: self.texts.map(p.fullmatch).notna() for m, p in _PATTERNS.items()}

    def uncensor(self) -> np.ndarray:
        """Take the signs off ``<0.2`` and ``>100``, and give -1 and 1 for them, and 0 elsewhere."""
        marks, signs = np.zeros(len(self.values), np.int8), self.texts.map(lambda text: text[0])
        marks[self.texts.index.astype(int)] = [(s in ">≥") - (s in "<≤") for s in signs]
        if marks.any():
            self.texts = self.texts.str.replace(r"^([<>]=?|[≤≥]) *", "", regex=True)
            self.reads = {m: self.texts.map(p.fullmatch).notna() for m, p in _PATTERNS.items()}
        return marks

    @property
    def empty(self) -> bool:
        return self.texts.empty and bool(np.isnan(self.values).all())

    def is_numeric(self) -> bool:
        """Whether it is meant to be: most cells, or most distinct ones, look like numbers."""
        if self.texts.empty:
            return True
        rest = self.texts[~(self.reads["."] | self.reads[","])]
        words = rest[rest.map(_DECORATED.fullmatch).isna()]
        typed = self.values[~np.isnan(self.values)]
        if 2 * len(words) <= len(self.texts) + len(typed):
            return True
        return self.texts.nunique() + len(np.unique(typed)) > 2 * words.nunique()

    def where(self, position: int) -> str:
        cell = self.cells.iloc[position]
        return f"column {self.name!r}, row {self.cells.index[position]} holds {str(cell)!r}"

    def readable(self, decimal: str) -> np.ndarray:
        """The numbers, with NaN for any other cell."""
        values, grouping = self.values.copy(), "," if decimal == "." else r"\."
        if not self.texts.empty:
            plain = self.texts[self.reads[decimal]].str.replace(
                f"{grouping}|{_SPACES}", "", regex=True
            )
            values[plain.index] = plain.str.replace(",", ".").astype(float)
        return np.where(np.isin(values, self.codes), np.nan, values) if self.codes else values

    def check(self, values: np.ndarray, decimal: str) -> np.ndarray:
        """``values``, unless a cell is infinite or was not read."""
        for position in [
            *self.texts.index[~self.reads[decimal]],
            *np.flatnonzero(np.isinf(values)),
        ]:
            if np.isinf(values[position]) or "inf" in self.texts[position].lower()[:4]:
                raise ValueError(f"{self.where(position)}: an infinite value cannot be used")
            if sign := _sign(self.texts[position]):
                raise ValueError(
                    f"{self.where(position)}, and not all of its numbers have the sign {sign}: "
                    "give them one unit, or name the column in --drop"
                )
            raise ValueError(
                f"{self.where(position)}, which is not a number. Mend it, call it missing with "
                "--na, pass --skip-rows, or name the column in --drop, --label or --id"
            )
        return values


def decimal_mark(columns: list[Column], layout: Layout) -> str:
    """The one decimal mark of the whole table. 1,234 alone could be either."""
    if layout.decimal is not None:
        return layout.decimal

    def first(mask: "pd.Series[bool]", column: Column) -> list[str]:
        return [column.where(position) for position in column.texts.index[mask][:1]]

    proof: dict[str, list[str]] = {".": [], ",": []}
    doubt: dict[str, list[str]] = {".": [], ",": []}
    for column in (column for column in columns if not column.texts.empty):
        for mark, other in (".,", ",."):
            proof[mark] += first(column.reads[mark] & ~column.reads[other], column)
            marked = column.texts.str.contains(mark, regex=False).astype(bool)
            doubt[mark] += first(column.reads[mark] & marked, column)
    if proof["."] and proof[","]:
        raise ValueError(
            f"the table mixes decimal points and commas: {proof['.'][0]}, and {proof[','][0]}. "
            "Mend it, or choose with --decimal"
        )
    if proof["."] or proof[","]:
        return "." if proof["."] else ","
    if unclear := doubt[","] or (doubt["."] if layout.sep == ";" else []):
        raise ValueError(
            f"{unclear[0]}, where the mark could group thousands or start decimals: "
            "pass --decimal . or --decimal ,"
        )
    return "."
