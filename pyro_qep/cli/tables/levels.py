"""Cells as text, and text as levels."""

from collections.abc import Sequence

import pandas as pd

from .layout import Layout
from .numbers import MISSING
from .writing import from_text

_ANSWERS = {"yes", "no", "y", "n", "true", "false"}


def text_of(cells: pd.Series) -> pd.Series:
    return cells.astype(object).map(lambda c: "" if pd.isna(c) else from_text(str(c).strip()))


def is_missing(texts: pd.Series) -> pd.Series:
    """For labels and levels, where "none" or "-" may be meant."""
    return texts.str.lower().isin(MISSING - {"none", "nil", "-", "--"})


def levels_of(cells: pd.Series, layout: Layout) -> pd.Series:
    texts = text_of(cells).reset_index(drop=True)
    return texts.mask(is_missing(texts) | texts.isin(layout.na))


def spelled_alike(levels: pd.Series, layout: Layout, known: Sequence[str] = ()) -> pd.Series:
    """Levels that differ only in case take a ``known`` spelling, or else the commonest.

    Case can matter, as in the genotypes AA, Aa and aa, so only answers are joined unasked.
    """
    found = levels.value_counts().index
    usual = {str(level).casefold(): level for level in reversed([*known, *found])}
    odd = {s: usual[s.casefold()] for s in found if s not in known and s != usual[s.casefold()]}
    if not odd or layout.case == "keep":
        return levels
    if layout.case is None and not usual.keys() <= _ANSWERS:
        one, other = next(iter(odd.items()))
        raise ValueError(
            f"column {levels.name!r} has the levels {other!r} and {one!r}: pass --case ignore if "
            "they are one, or --case keep if they are two"
        )
    return levels.replace(odd)
