"""Finding the table in a grid of cells: its header, its rows and its columns."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from ...text import listed
from .layout import Layout
from .numbers import MISSING, is_number
from .writing import from_text

Line = tuple[int, list[Any]]  # the number of a line in the file, and its cells
SEARCHED_LINES = 200
_SAVETXT = re.compile(r"-?\d\.\d{6,}e[-+]\d+|nan")
_UNIT = r"([kdcmuµμnp]?(m|g|s|[lL]|mol|Pa|Hz)[23²³]?|%|°[CF]?|min|h|days?|years?)"
_UNITS = re.compile(rf"[(\[].*[)\]]|{_UNIT}(/\w+)*")


@dataclass
class Sheet:
    """``cells`` is indexed by line or row number. The name ``""`` is an unnamed first column.

    An array or AnnData file has its numbers in ``matrix``, and only annotations in ``cells``.

    :ivar places: each column's position on a line of text, or in a row of a workbook.
    :ivar empty_rows: those below the header that have all their fields, and nothing in any.
    :ivar aligned: whether it is a printed table, whose columns only line up.
    :ivar index_name: that of the column ``""``, if it was a data frame's index.
    """

    cells: pd.DataFrame
    layout: Layout
    matrix: Any = None
    matrix_names: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    path: Path = field(default_factory=Path)
    places: dict[str, int] = field(default_factory=dict)
    empty_rows: list[int] = field(default_factory=list)
    aligned: bool = False
    index_name: str = ""


def clean_name(name: Any) -> str:
    text = " ".join(from_text(str(name).strip()).split())
    return "" if text == "Unnamed: 0" else text


def from_lines(lines: list[Line], layout: Layout) -> Sheet:
    blanks = [line for line in lines if all(cell == "" for cell in line[1])]
    lines = [line for line in lines if any(cell != "" for cell in line[1])]
    skipped = [cells for number, cells in lines if number in layout.skip_rows]
    lines = [line for line in lines if line[0] not in layout.skip_rows]
    lines = lines[: max(len(lines) - layout.skip_footer, 0)]
    if not lines:
        raise ValueError("the file is empty")
    start, headed = _find_start(lines, layout)
    header = [f"x{i + 1}" for i in range(len(lines[start][1]))]
    body, notes = lines[start:], []
    if headed:
        first, *rest = map(clean_name, lines[start][1])
        header = [re.sub("^# (?!of )", "", first), *rest][first == "#" and layout.sep == " " :]
        body = _below_header(lines, start, skipped, layout)
        if ignored := sorted({n for n, _ in lines[start + 1 :]} - {n for n, _ in body}):
            notes = [f"Left out (units, or the header again): line {listed(ignored)}"]
    if not body:
        raise ValueError("the file has a header and no rows")
    if all(len(c) == len(header) + 1 for _, c in body) and any(c[-1] != "" for _, c in body):
        if len(header) == 1 and layout.sep == ",":
            raise ValueError(
                "the header has 1 field and the rows have 2. For one column with decimal commas, "
                "pass --sep ';'"
            )
        header = ["", *header]  # R writes no field above its row names.
    _check_widths(header, body)
    frame = pd.DataFrame([cells for _, cells in body], [number for number, _ in body], dtype=object)
    kept = [i for i, name in enumerate(header) if name or (frame[i] != "").any()]
    names = [header[i] or ("" if i == kept[0] else f"column {i + 1}") for i in kept]
    empty = [n for n, cells in blanks if n > lines[start][0] and len(cells) > max(kept)]
    return Sheet(
        frame[kept].set_axis(distinct(names), axis=1),
        layout,
        notes=notes,
        places=dict(zip(names, kept, strict=True)),
        empty_rows=[number for number in empty if number not in layout.skip_rows],
    )


def distinct(names: list[str]) -> list[str]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"more than one column is named {repeated[0]!r}: rename one of them")
    return names


def _span(cells: list[Any]) -> int:
    return max((i + 1 for i, cell in enumerate(cells) if cell != ""), default=1)


def _find_start(lines: list[Line], layout: Layout) -> tuple[int, bool]:
    """The position of the table's first line, and whether that is a header."""
    if layout.header_row == 0:
        return next(
            (i for i, (_, c) in enumerate(lines) if str(c[0]).split()[:1] != ["#"]), 0
        ), False
    if layout.header_row is not None:
        if layout.header_row not in dict(lines):
            raise ValueError(f"--header-row {layout.header_row} is an empty line, or past the end")
        return list(dict(lines)).index(layout.header_row), True
    usual = Counter(_span(c) for _, c in lines[:SEARCHED_LINES][::-1]).most_common(1)[0][0]
    for position, (number, cells) in enumerate(lines[:SEARCHED_LINES]):
        below = [row for _, row in lines[position + 1 : position + 21]] or [[""]]
        filled = [str(cell) for cell in cells if cell != ""]
        if filled[0].startswith("# ") or (filled[0] == "#" and layout.sep == " "):
            if len(cells) - (filled[0] == "#") == usual and all(map(is_number, below[0])):
                return position, True  # NumPy writes its header as a comment.
            continue
        lacks_row_names = len(cells) == usual - 1 == len(filled) and (
            usual > 3 or any(map(is_number, below[0]))
        )
        if _span(cells) < usual and not lacks_row_names:
            continue  # A title or a note.
        if all(map(_SAVETXT.fullmatch, filled)):
            return position, False
        counts = len(filled) > 2 and filled in (
            [str(i + first) for i in range(len(filled))] for first in (0, 1)
        )
        if sum(map(is_number, filled)) > len(filled) / 2 and not (
            counts or _names_above_numbers(cells, below) or _wordy(below, layout)
        ):
            raise ValueError(
                f"line {number} holds numbers, which could be column names or data: pass "
                f"--header-row {number} if they are names, or --header-row 0 if there is no header"
            )
        return position, True
    raise ValueError("no line looks like a header: pass --header-row")


def _names_above_numbers(cells: list[Any], below: list[list[Any]]) -> bool:
    """Whether a line that is mostly numbers is still plainly a header, by its first cell."""
    first, under = str(cells[0]).lower(), [row[0] for row in below]
    if first in MISSING:
        return first == "" and "" not in under
    named = first in ("id", "name", "sample", "label")
    return not is_number(first) and (named or all(map(is_number, under)))


def _wordy(rows: list[list[Any]], layout: Layout) -> list[str]:
    """The words that the first row has above columns of numbers, if they outnumber its numbers."""
    blank, last = MISSING | {text.lower() for text in layout.na}, rows[1:][-5:]
    under = [
        [c for r in last for c in r[i : i + 1] if str(c).lower() not in blank]
        for i in range(len(rows[0]))
    ]
    above = [
        str(c) for c, u in zip(rows[0], under, strict=True) if 2 * sum(map(is_number, u)) > len(u)
    ]
    words = [cell for cell in above if not is_number(cell) and cell.lower() not in blank]
    numbers = [cell for cell in above if is_number(cell) and cell != "1"]  # 1 is also a unit.
    return words if len(words) > len(numbers) else []


def _below_header(lines: list[Line], start: int, skipped: list[Any], layout: Layout) -> list[Line]:
    """The rows, less a line of units and the headings that joined files repeat."""
    (top, header), body = lines[start], lines[start + 1 :]
    if body and re.fullmatch("[-=:]+", "".join(map(str, body[0][1]))):  # a rule, or "no unit"
        del body[0]
    while body and (words := _wordy([cells for _, cells in body[:20]], layout)):
        number, cells = body.pop(0)
        if cells != header and 2 * sum(bool(_UNITS.fullmatch(w)) for w in words) <= len(words):
            raise ValueError(
                f"lines {top} and {number} could both be the header: pass --header-row {number} "
                f"if a title is above it, --skip-rows {number} if it holds units or notes, or "
                f"--na {words[0]!r} if it is data"
            )
    headings = skipped + [cells for _, cells in lines[: len(lines) - len(body)]]
    headings = [cells for cells in headings if not all(map(is_number, cells))]
    headings = [c for c in headings if c == header or not any(map(is_number, c))]
    body = [line for line in body if line[1] not in headings]
    names = {str(name).lower() for name in header} if header in headings else set()
    for number, cells in body:
        if str(cells[-1]).lower() in names and {str(cell).lower() for cell in cells} == names:
            raise ValueError(
                f"line {number} repeats the header in another order or case: give the parts one "
                f"order, or pass --skip-rows {number} if their columns do agree"
            )
    return body


def _check_widths(header: list[str], body: list[Line]) -> None:
    needed = _span(header)
    for number, cells in body:
        if len(cells) < needed or (len(cells) > len(header) and _span(cells) > len(header)):
            hint = (
                "--skip-footer drops notes at the end"
                if number >= body[-1][0] - 5
                else f"check it, or pass --sep, --header-row or --skip-rows {number}"
            )
            raise ValueError(
                f"line {number} has {len(cells)} fields and the header {len(header)}: {hint}"
            )
        cells[len(header) :] = [""] * (len(header) - len(cells))
