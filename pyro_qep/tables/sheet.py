"""Finding the table in a grid of cells: its header, its rows and its columns."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

Line = tuple[int, list[Any]]  # the number of a line in the file, and its cells
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|nan|na|n/a", re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)
_SEARCHED_LINES = 200


@dataclass
class Layout:
    """What a user may say about a file. ``None`` is "work it out"; header row 0 is no header."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    header_row: int | None = None
    skip_footer: int = 0
    sheet: str | None = None
    na: list[str] = field(default_factory=list)


@dataclass
class Sheet:
    """``cells`` is indexed by line or row number. The name ``""`` is an unnamed first column.

    An array or AnnData file has its numbers in ``matrix``, and only annotations in ``cells``.
    """

    cells: pd.DataFrame
    layout: Layout
    matrix: Any = None
    matrix_names: list[str] | None = None


def clean_name(name: Any) -> str:
    text = " ".join(str(name).split())
    return "" if text == "Unnamed: 0" else text


def from_lines(lines: list[Line], layout: Layout) -> Sheet:
    lines = [line for line in lines if any(cell != "" for cell in line[1])]
    lines = lines[: len(lines) - layout.skip_footer]
    if not lines:
        raise ValueError("the file is empty")
    if layout.header_row == 0:
        header, body = [f"x{i + 1}" for i in range(len(lines[0][1]))], lines
    else:
        position = _header_position(lines, layout.header_row)
        header, body = [clean_name(cell) for cell in lines[position][1]], lines[position + 1 :]
    if not body:
        raise ValueError("the file has a header and no rows")
    if all(len(cells) == len(header) + 1 for _, cells in body) and any(
        c[-1] != "" for _, c in body
    ):
        if len(header) == 1:
            raise ValueError(
                "the header has 1 field and the rows have 2. For one column with decimal commas, "
                "pass --sep ';'"
            )
        header = ["", *header]  # R writes no field above its row names.
    _check_body(header, body)
    frame = pd.DataFrame([cells for _, cells in body], [number for number, _ in body], dtype=object)
    kept = [i for i, name in enumerate(header) if name or (frame[i] != "").any()]
    names = [header[i] or ("" if i == kept[0] else f"column {i + 1}") for i in kept]
    return Sheet(named(frame[kept], names), layout)


def named(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    check_distinct(names)
    return frame.set_axis(names, axis=1)


def check_distinct(names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"more than one column is named {repeated[0]!r}: rename one of them")


def _span(cells: list[Any]) -> int:
    return max(i + 1 for i, cell in enumerate(cells) if cell != "")


def _header_position(lines: list[Line], header_row: int | None) -> int:
    if header_row is not None:
        numbers = [number for number, _ in lines]
        if header_row not in numbers:
            raise ValueError(f"--header-row {header_row} is an empty line, or past the end")
        return numbers.index(header_row)
    spans = [_span(cells) for _, cells in lines[:_SEARCHED_LINES]]
    usual = Counter(reversed(spans)).most_common(1)[0][0]
    for position, (number, cells) in enumerate(lines[:_SEARCHED_LINES]):
        filled = [str(cell) for cell in cells if cell != ""]
        lacks_row_names = len(cells) == usual - 1 == len(filled) and (
            usual > 3 or (position + 1 < len(spans) and _has_numbers(lines[position + 1][1]))
        )
        if not lacks_row_names and (spans[position] < usual or filled[0].startswith("# ")):
            continue  # A title or a note.
        numbers = [bool(_NUMBER.fullmatch(cell)) for cell in filled]
        counts = any(filled == [str(i + first) for i in range(len(filled))] for first in (0, 1))
        named_first = _names_above_numbers(cells, lines[position + 1 :])
        if sum(numbers) > len(numbers) / 2 and not (named_first or (counts and len(filled) > 2)):
            raise ValueError(
                f"line {number} holds numbers, which could be column names or data: pass "
                f"--header-row {number} if they are names, or --header-row 0 if there is no header"
            )
        return position
    raise ValueError("no line looks like a header: pass --header-row")


def _has_numbers(cells: list[Any]) -> bool:
    return any(_NUMBER.fullmatch(str(cell)) for cell in cells)


def _names_above_numbers(cells: list[Any], below: list[Line]) -> bool:
    """Whether a line that is mostly numbers is still plainly a header, by its first cell."""
    first = str(cells[0]).lower()
    under = [row[0] for _, row in below[:20]]
    if first == "":
        return "" not in under
    numeric_below = all(_NUMBER.fullmatch(str(cell)) for cell in under)
    return not _NUMBER.fullmatch(first) and (
        numeric_below or first in ("id", "name", "sample", "label")
    )


def _check_body(header: list[str], body: list[Line]) -> None:
    needed = _span(header) if any(header) else 1
    for number, cells in body:
        if len(cells) < needed or (len(cells) > len(header) and _span(cells) > len(header)):
            hint = (
                "--skip-footer drops notes at the end"
                if number >= body[-1][0] - 5
                else "check it, or pass --sep or --header-row"
            )
            raise ValueError(
                f"line {number} has {len(cells)} fields and the header {len(header)}: {hint}"
            )
        cells[len(header) :] = [""] * (len(header) - len(cells))
    number, last = body[-1]
    for column, cell in enumerate(last):
        if _TOTAL.fullmatch(str(cell)) and all(cells[column] != cell for _, cells in body[:-1]):
            raise ValueError(
                f"line {number} looks like a summary ({cell!r}), not a row of data: pass "
                "--skip-footer 1, or rename it"
            )
