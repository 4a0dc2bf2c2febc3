"""Rows that summarise other rows, known by their values."""

import re
import warnings
from functools import lru_cache

import numpy as np
import pandas as pd

from .layout import Layout

_MOST_ROWS = 10  # of summaries at one end
_CHANCE, _CHANCE_IF_LABELLED = 1e-4, 0.1  # that a row of data agrees so well
_PLACES = 10.0 ** -np.arange(13)


def _half_unit(values: np.ndarray) -> np.ndarray:
    """Half the last decimal place of each number."""
    scaled = values[..., None] / _PLACES
    return (_PLACES * (abs(scaled - scaled.round()) <= 1e-13 * abs(scaled))).max(-1) / 2


def _statistics(body: np.ndarray) -> dict[str, np.ndarray]:
    n, std = np.isfinite(body).sum(0), np.nanstd(body, 0, ddof=1)
    found = {"sum": np.nansum(body, 0), "mean": np.nanmean(body, 0), "count": n}
    found |= {"standard deviation": std, "population's deviation": np.nanstd(body, 0)}
    found |= {"variance": std**2, "standard error": std / np.sqrt(n)}
    names = "minimum", "lower quartile", "median", "upper quartile", "maximum"
    ordered, at = np.sort(body, 0), np.outer(np.arange(5) / 4, n - 1)  # nanquantile is far slower.
    low, high = (np.take_along_axis(ordered, f(at).astype(int), 0) for f in (np.floor, np.ceil))
    return found | dict(zip(names, low + at % 1 * (high - low), strict=True))


@lru_cache(4096)
def _shape(text: str) -> str:
    return re.sub(r"[-.,]*\d[\d.,]*", "0", re.sub(r"[^\W\d]+", "a", text))


def breaks_pattern(labels: list[list[str]], n_rows: int) -> np.ndarray:
    """Which of the last rows break the pattern of a column of names or groups."""
    odd = np.zeros(n_rows, bool)
    for texts in (texts[-500:] for texts in labels):
        alone = np.array([not text or texts.count(text) == 1 for text in texts[-n_rows:]])
        for marks in (texts, list(map(_shape, texts))):
            if len(usual := set(marks[:-n_rows])) <= (len(marks) - n_rows) / 3:
                odd |= alone & [mark not in usual for mark in marks[-n_rows:]]
    return odd


def _matches(body: np.ndarray, rows: np.ndarray, labelled: np.ndarray) -> dict[int, str]:
    """The rows that equal a statistic of ``body``, to their rounding, more closely than chance."""
    found: dict[int, str] = {}
    statistics, n = _statistics(body), len(body)
    low, high = statistics["minimum"], statistics["maximum"]
    rounding = _half_unit(np.nan_to_num(body[:50])).min(0) % 0.5  # Whole numbers are exact.
    scaled = np.nan_to_num((body[:200] - statistics["mean"]) / (high - low), posinf=0, neginf=0)
    rank = np.clip(np.linalg.matrix_rank(scaled, rtol=0.05), 1, 4)
    for name, value in statistics.items():
        slack = rounding * {"sum": 2 * n**0.5, "median": 1}.get(name, 2 / n**0.5)
        tolerance = _half_unit(rows) + slack + 1e-6 * abs(value)
        agrees = abs(rows - value) <= tolerance
        misses = (np.isfinite(rows) & ~agrees).sum(1)
        for i in np.flatnonzero(agrees.sum(1) > misses):
            alike = abs(body - value) <= tolerance[i]
            chance = np.fmax(tolerance[i] / statistics["standard deviation"], alike.mean(0) - 1 / n)
            outside = (name == "sum") & (abs(value - (low + high) / 2) > high - low + 1)
            chance = np.fmin(chance, 1) / np.where(outside, n * n, 1)
            # Columns are correlated, so only a few count. Zeros are common, so they do not.
            chance = (
                np.sort(chance[agrees[i] & (rows[i] != 0)])[: 4 if labelled[i] else rank].prod()
                * 100.0 ** misses[i]
            )
            ordinary = name in ("minimum", "maximum") or alike[:, agrees[i]].all(1).any()
            if chance < (_CHANCE_IF_LABELLED if labelled[i] else 0 if ordinary else _CHANCE):
                found.setdefault(int(i), name)
    return found


def _at_the_end(values: np.ndarray, labels: list[list[str]], most: int) -> tuple[int, str]:
    """How many of the last rows summarise the others, and what one of them is."""
    best, n = (0, 0, ""), len(values)
    for start in range(n - 1, max(n - most, 3) - 1, -1):
        rows = values[start:]
        labelled = breaks_pattern(labels, len(rows))
        found = _matches(values[:start], rows, labelled)
        whole = all(i in found or labelled[i] for i in range(len(rows)))
        if len(found) > best[0] and (whole or 0 in found):
            best = len(found), len(rows), f"the {found[min(found)]} of the other rows"
        elif not best[0] and labelled.all() and np.isnan(rows).all():
            best = 0, len(rows), "a note and no numbers"
    return best[1:]


def _subtotals(values: np.ndarray) -> list[int]:
    """Rows that are the sum of those since the last such row."""
    found, start, run = [], 0, np.nan_to_num(values)
    while len(part := run[start : start + 5000]) > 3:
        close = np.isclose(2 * part, part.cumsum(0), rtol=2e-3) | np.isnan(values[start:][:5000])
        for i in np.flatnonzero(close.all(1)[3:] & part[3:].any(1))[:3] + 3:
            if _matches(part[:i], values[start + i, None], np.array([False])):
                found.append(start := start + i)
                break
        else:
            break
        start += 1
    return found


def check_summaries(frame: pd.DataFrame, labels: list[pd.Series], layout: Layout) -> None:
    kept = ~frame.index.isin(layout.keep_rows)
    lines, names = frame.index[kept], [texts[kept].tolist() for texts in labels[:5]]
    with warnings.catch_warnings(action="ignore"):  # of empty columns, and of overflow
        width = int(np.clip(1e6 // max(len(lines), 1), 3, 24))
        varied = frame.head(1000).nunique().nlargest(width).index
        values = frame[varied].to_numpy()[kept]
        last, what = _at_the_end(values, names, _MOST_ROWS)
        rows, sums = lines[len(lines) - last :], lines[_subtotals(values)]
        if sums.difference(rows).size:
            last, rows, what = 0, sums.union(rows), "the sum of the rows above it"
        elif not last:
            first, what = _at_the_end(values[::-1], [texts[::-1] for texts in names], 2)
            rows = lines[: first * ("note" not in what)]
    if numbers := ",".join(map(str, rows)):
        footer = last and kept[-last:].all() and f"--skip-footer {last + layout.skip_footer}"
        where = (
            f"row {numbers} looks like a summary: it"
            if len(rows) == 1
            else f"rows {numbers} look like summaries: one"
        )
        raise ValueError(
            f"{where} holds {what}. Pass {footer or f'--skip-rows {numbers}'} to leave out, or "
            f"--keep-rows {numbers} to use as data"
        )
