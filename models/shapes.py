"""Simulated tables of many shapes, each a function of a NumPy generator."""

import numpy as np


def _factors(generator, n_rows: int, n_columns: int, rank: int) -> np.ndarray:
    return generator.normal(size=(n_rows, rank)) @ generator.normal(size=(rank, n_columns))


def _unequal(generator, n_rows: int, n_columns: int) -> np.ndarray:
    return generator.normal(size=(n_rows, n_columns)) * np.geomspace(0.1, 2, n_columns)


def noise(generator, n_rows: int = 500) -> np.ndarray:
    return _unequal(generator, n_rows, 12)


def rank_three(generator, n_rows: int = 500) -> np.ndarray:
    return _factors(generator, n_rows, 15, 3) + _unequal(generator, n_rows, 15)


def sheet(generator, n_rows: int = 500) -> np.ndarray:
    angles = generator.uniform(-1.7, 1.7, (n_rows, 2)) @ generator.normal(size=(2, 10))
    return np.sin(angles + generator.uniform(0, 6, 10)) + 0.05 * generator.normal(size=angles.shape)


def few_rows(generator) -> np.ndarray:
    return _factors(generator, 60, 10, 2) + _unequal(generator, 60, 10) / 2


def wide(generator) -> np.ndarray:
    return (
        _factors(generator, 150, 300, 6)
        + _unequal(generator, 150, 300)
        + 0.5 * generator.normal(size=(150, 300))
    )


def collinear(generator) -> np.ndarray:
    base = _factors(generator, 500, 16, 16)
    return np.c_[base, base[:, :4] + base[:, 4:8] + 0.02 * generator.normal(size=(500, 4))]


def heavy_tailed(generator) -> np.ndarray:
    size = np.sqrt(4 / generator.chisquare(4, (600, 1)))
    return (_factors(generator, 600, 20, 4) + _unequal(generator, 600, 20)) * size


def clustered(generator) -> np.ndarray:
    parts = (_factors(generator, 160, 12, 3) / 2 + 2 * generator.normal(size=12) for _ in range(5))
    return (
        np.vstack(list(parts))
        + _unequal(generator, 800, 12) / 3
        + 0.1 * generator.normal(size=(800, 12))
    )


def blobs(generator) -> np.ndarray:
    centres = 2.5 * generator.normal(size=(6, 15))
    return centres[generator.integers(6, size=750)] + generator.normal(size=(750, 15))


def many_factors(generator) -> np.ndarray:
    return _factors(generator, 800, 60, 25) + 2 * _unequal(generator, 800, 60)


def skewed(generator) -> np.ndarray:
    return np.exp((_factors(generator, 600, 8, 2) + generator.normal(size=(600, 8))) / 3)


SHAPES = {
    make.__name__.replace("_", " "): make
    for make in (
        noise,
        rank_three,
        sheet,
        few_rows,
        wide,
        collinear,
        heavy_tailed,
        clustered,
        blobs,
        many_factors,
        skewed,
    )
}
