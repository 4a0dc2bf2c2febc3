"""Rows that describe the columns, such as their detection limits, at either end of a table."""

import re

import numpy as np
import pandas as pd

from .layout import Layout
from .summaries import breaks_pattern

_MOST_ROWS = 3
_FEWEST_FOR_A_RANGE = 10  # Any value lies outside the range of n others 2 times in n + 1.
_LIMIT = re.compile(r"([ul]?lo[dq]|mdl|(detection|reporting) limits?|limits? of \w+)\b.*", re.I)


def _at_the_end(values: np.ndarray, labels: list[list[str]], count: int) -> bool:
    """Whether each of the last rows is named as a limit, or shows two of three other signs."""
    body, rows = values[:-count], values[-count:]
    outside = (rows < np.fmin.reduce(body)) | (rows > np.fmax.reduce(body))
    outside &= len(body) >= _FEWEST_FOR_A_RANGE
    signs = np.zeros((3, count), bool)
    signs[0], named = 2 * outside.sum(1) > np.isfinite(rows).sum(1), np.zeros(count, bool)
    for texts in labels:
        blank = np.array([not text for text in texts[-count:]])
        signs[1] |= blank & all(texts[:-count])
        signs[2] |= ~blank & breaks_pattern([texts], count)
        named |= [bool(_LIMIT.fullmatch(t)) and texts.count(t) == 1 for t in texts[-count:]]
    return bool((named | (signs.sum(0) >= 2)).all())


def check_annotations(frame: pd.DataFrame, labels: list[pd.Series], layout: Layout) -> None:
    kept = ~frame.index.isin(layout.keep_rows)
    values, names = frame.to_numpy()[kept], [texts[kept].tolist() for texts in labels[:5]]
    for count in range(min(_MOST_ROWS, len(values) // 4), 0, -1) if names else ():
        for step in (-1, 1):
            if _at_the_end(values[::step], [texts[::step] for texts in names], count):
                numbers = ",".join(map(str, sorted(frame.index[kept][::step][-count:])))
                raise ValueError(
                    f"row {numbers} could describe the columns, as a detection limit does. Pass "
                    f"--skip-rows {numbers} to leave out, or --keep-rows {numbers} to use as data"
                )
