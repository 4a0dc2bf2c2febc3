"""Numbers that measure nothing: identifiers, dates, and codes for a missing value."""

import re

import numpy as np

from .layout import Layout
from .numbers import Column

_THING = (
    "(patient|subject|participant|respondent|person|sample|specimen|animal|record|case|customer"
    "|user|student|employee|account|order|invoice|serial|accession|row|run|batch|plate|lot|phone)"
)
_ID_NAME = re.compile(
    rf"(.* )?(id|uid|identifier|bar ?code|(zip|post|postal) ?code)|id .*"
    rf"|(.* )?{_THING} ?(id|no|nr|num|number|code|key|#)"
)
_NAME_IF_DISTINCT = re.compile(
    rf"{_THING}|.*bar ?code.*|(.* )?(no|nr|code|key|idx|mrn|ssn|sku|ean|upc|isbn|zip)"
    "|.*nummer|[a-z]id"
)
_DAY, _MONTH, _YEAR = r"(0[1-9]|[12]\d|3[01])", "(0[1-9]|1[0-2])", r"(19|20)\d\d"
_DATE = re.compile(
    rf"{_YEAR}{_MONTH}{_DAY}(\d{{4}}|\d{{6}})?|00{_YEAR}{_MONTH}|({_DAY}{_MONTH}|{_MONTH}{_DAY}){_YEAR}"
)
_SEARCHED_CELLS = 2**22
_NINES = [10**n - 1 + end for n in range(2, 10) for end in (0, -1, -2, 0.9, 0.99, 0.25)]
_CODES = np.outer([1, -1], [*_NINES, 77, 88, 777, 888, 7777, 8888]).ravel()


def naming_role(column: Column) -> str | None:
    """Whether a column of whole numbers is an identifier or a date."""
    values = column.readable(".")
    values = values[np.isfinite(values)]
    if not len(values) or len(values) < column.reads[","].sum() or (values % 1).any():
        return None
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[^\w#]+|_", " ", column.name).lower()
    name, levels = " ".join(name.split()), np.unique(values)
    dated = levels[0] > 1e4 and re.search(r"\b(date|datetime|timestamp|dob)\b", name)
    if dated or all(_DATE.fullmatch(f"{level:08.0f}") for level in levels):
        return "date"
    if levels[0] < 0 or re.search(r"\b(years?|age|rank)$", name):
        return None
    many, distinct = len(values) >= 10, len(levels) >= 0.9 * len(values)
    counts = many and (np.diff(values) == 1).mean() >= 0.9
    shuffled = (
        len(values) >= 20 and levels[0] <= 1 and np.ptp(levels) + 1 == len(levels) == len(values)
    )
    long = many and levels[0] >= 1e8 and np.ptp(levels) < 0.1 * levels[0]
    named = _ID_NAME.fullmatch(name) or (distinct and (long or _NAME_IF_DISTINCT.fullmatch(name)))
    return "identifier" if counts or shuffled or named else None


def _codes(values: np.ndarray) -> list[float]:
    """Customary codes, and repeated extremes, that lie far from a column's other values."""
    levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    customary = np.isin(levels.astype("f").clip(-1e10, 1e10), _CODES.astype("f"))
    customary &= (counts > 1) | (abs(levels) > 100)
    lowest = (levels == levels[:1]) & (levels < 0) & (levels % 1 == 0)
    extreme = (lowest | (abs(levels) >= 1e20)) & (counts > 2) & (len(levels) > 5)
    suspect = customary | extreme
    rest = np.repeat(levels[~suspect], counts[~suspect])
    if len(rest) < 3 or not suspect.any():
        return []
    gap = np.maximum(rest[0] - levels, levels - rest[-1])
    varied = np.ptp(rest) > 0 and (rest == 0).mean() < 0.8  # In sparse counts any value is far.
    varied &= levels != -1  # where a scale from -1 to 1 ends
    far = (gap > np.maximum(5 * np.ptp(rest), abs(levels) / 4)) & (
        varied | (customary & (levels < 0))
    )
    small = np.isin(levels, (-1, -9)) & (gap > max(rest.std(), 1)) & (rest[-1] != 1)
    lone_negative = (levels < 0) & (rest[0] >= 0) & (customary | small)
    return levels[suspect & (far | lone_negative)].tolist()


def check_codes(columns: dict[str, np.ndarray], layout: Layout) -> None:
    for name, values in columns.items():
        with np.errstate(over="ignore", invalid="ignore"):
            codes = [code for code in _codes(values) if code not in layout.keep_value]
        if codes:
            shown = str(codes[0]).removesuffix(".0")
            raise ValueError(
                f"column {name!r} holds {shown} in {np.sum(values == codes[0])} of its cells, far "
                f"from its other values: pass --na={shown} if that means missing, or "
                f"--keep-value={shown} if it is data"
            )


def check_matrix_codes(matrix: np.ndarray, names: list[str], layout: Layout) -> None:
    """In the first rows, and only in columns that reach -99 or 999: pixels and counts pass 99."""
    head = np.asarray(matrix[: max(_SEARCHED_CELLS // max(matrix.shape[1], 1), 100)], float)
    far = np.flatnonzero(((head <= -99) | (head >= 999)).any(0))
    check_codes({names[j] if names else f"x{j + 1}": head[:, j] for j in far}, layout)
