"""Simulated tables whose latent coordinates are known."""

import numpy as np
from sklearn.datasets import make_swiss_roll


def roll(seed: int, hole: bool = False, n_columns: int = 3) -> tuple[np.ndarray, np.ndarray]:
    """1,000 points with noise 0.05, turned into ``n_columns``, and their place along the roll."""
    table, position = make_swiss_roll(1000, noise=0.05, hole=hole, random_state=seed)
    if n_columns > 3:
        turn = np.linalg.qr(np.random.default_rng(seed).normal(size=(n_columns, 3)))[0]
        table = table @ turn.T
    return table, position


def smooth(
    n_axes: int, seed: int, n_rows: int = 1000, n_columns: int = 20
) -> tuple[np.ndarray, np.ndarray]:
    """A random smooth function of standard normal latents, with noise of 5% of its spread."""
    generator = np.random.default_rng(seed)
    frequencies = generator.normal(size=(n_axes, 200)) / (1.5 * n_axes**0.5)
    phases, weights = generator.uniform(0, 2 * np.pi, 200), generator.normal(size=(200, n_columns))
    latents = generator.normal(size=(n_rows, n_axes))
    table = np.empty((n_rows, n_columns), np.float32)
    for start in range(0, n_rows, 10_000):
        table[start : start + 10_000] = (
            np.cos(latents[start : start + 10_000] @ frequencies + phases) @ weights
        )
    noise = generator.standard_normal(table.shape, np.float32)
    noise *= 0.05 * table[:1000].std(0).mean()
    table += noise
    return table, latents
