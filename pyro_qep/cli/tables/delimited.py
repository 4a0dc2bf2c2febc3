"""Splitting lines of text into cells."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from statistics import mode

import numpy as np

from .layout import Layout
from .numbers import is_number
from .sheet import SEARCHED_LINES, Line, Sheet, from_lines

_SEPARATORS = ",\t;| "  # On a tie the first wins.


def parse(lines: list[str], layout: Layout) -> Sheet:
    lines = [line.lstrip("\ufeff") for line in lines] or [""]  # Each joined file brings its mark.
    if hint := re.match(r'"?sep=(.)"?$', lines[0]):  # Excel's line, kept blank so that lines count.
        layout, lines[0] = replace(layout, sep=layout.sep or hint[1]), ""
    sep = layout.sep or max(_SEPARATORS, key=lambda sep: _merit(lines[:SEARCHED_LINES], sep))
    comma = '"' if sep == "," else ","
    if layout.decimal is None and sep != ";" and not any(comma in line for line in lines):
        layout = replace(layout, decimal=".")  # No cell can hold a comma.
    printed = _aligned(lines) if sep == " " else []
    sheet = from_lines(printed or list(_split(lines, sep)), replace(layout, sep=sep))
    return replace(sheet, aligned=bool(printed))


def _merit(lines: list[str], sep: str) -> float:
    """The share of cells that ``sep`` makes numbers. It counts for more if a header fits them."""
    try:
        rows = [r for r in csv.reader(lines, delimiter=sep, skipinitialspace=True) if any(r)]
    except csv.Error:  # With the wrong separator, a wide line is one huge field.
        return 0
    width = mode([len(row) for row in reversed(rows)] or [0])
    fitting = [row[:: 1 + width // 50] for row in rows if len(row) >= max(width - 1, 2)]
    shares = [np.mean([is_number(cell.strip()) for cell in row]) for row in fitting]
    return (width > 1) * (sum(shares) + 1e-3 * len(shares)) * (4 if 0 in shares else 1)


def _split(lines: list[str], sep: str) -> Iterator[Line]:
    lines = [line.strip() + "\n" for line in lines] if sep == " " else lines
    reader, last = csv.reader(lines, delimiter=sep, skipinitialspace=True), 0
    for cells in reader:
        if reader.line_num > last + 1:  # A quoted cell ran over several lines.
            inner = (line for cell in cells for line in cell.split("\n")[1:])
            if any(line.count(sep) >= max(len(cells) - 1, 1) for line in inner):
                raise ValueError(f"a quotation mark on line {last + 1} is not closed")
        last = reader.line_num
        yield last, [cell.strip() for cell in cells]


def _aligned(lines: list[str]) -> list[Line]:
    """The cells of a printed table, whose names and text may hold spaces. None, of any other."""
    rows = {number: line.rstrip("\n") for number, line in enumerate(lines, 1) if line.strip()}
    widths = [len(row) for row in rows.values()]
    titles = sum(width != widths[-1] for width in widths)
    texts = list(rows.values())[titles:]
    if len(set(map(len, texts))) != 1 or "  " not in "".join(texts[:2]) or '"' in texts[0]:
        return []
    ink = np.array(texts).view("U1").reshape(len(texts), -1) != " "
    cuts = [0, *np.flatnonzero(ink[1:, :-1].any(0) & ~ink[:, 1:].any(0)) + 1, None]
    found = [(n, [row[a:b].strip() for a, b in pairwise(cuts)]) for n, row in rows.items()][titles:]
    if found[1:] and not found[0][1][0] and not any(found[1][1][1:]):  # pandas' name of the index
        found[0][1][0] = found.pop(1)[1][0]
    return [*_split(lines[: min(list(rows)[titles:]) - 1], " "), *found]
