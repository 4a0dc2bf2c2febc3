"""Each column along one factor, as accumulated local effects (Apley and Zhu 2020)."""

import numpy as np
import pandas as pd

from .space import Space

_BINS = 20
_DRAWS = 40
_BAND = 1.96  # deviations


def curves(space: Space, scores: np.ndarray, direction: np.ndarray, name: str) -> pd.DataFrame:
    """For a factor with these ``scores`` at the space's points, which ``direction`` raises by 1.

    Each row moves only across its own bin of the factor, and the mean changes are summed. So the
    mapping is read where there are rows, even if factors are correlated or rows form clusters.
    """
    decoder = space.decoder
    edges = np.unique(np.quantile(scores, np.linspace(0.01, 0.99, _BINS + 1), method="nearest"))
    bins = (np.searchsorted(edges, scores) - 1).clip(0, len(edges) - 2)
    members = np.eye(len(edges) - 1)[:, bins]
    sizes = members.sum(1)
    ends = np.stack([edges[bins], edges[bins + 1]]) - scores

    def accumulated(outputs: np.ndarray) -> np.ndarray:
        changes = members @ (outputs[1] - outputs[0]) / sizes[:, None]
        path = np.pad(changes.cumsum(0), ((1, 0), (0, 0)))
        return path - sizes @ (path[1:] + path[:-1]) / (2 * len(bins)) + outputs.mean((0, 1))

    points = space.points + ends[..., None] * direction
    mean = accumulated(decoder(points))
    half = _BAND * np.std([accumulated(drawn) for drawn in decoder.draws(points, _DRAWS, 0)], 0)
    order = np.argsort(decoder.owners, kind="stable")
    index = pd.Index(edges, name=name)
    labels = pd.Index(decoder.labels, tupleize_cols=False)
    parts = {"mean": mean, "low": mean - half, "high": mean + half}
    frames = {
        part: pd.DataFrame(values * decoder.units + decoder.center, index, labels).iloc[:, order]
        for part, values in parts.items()
    }
    return pd.concat(frames, axis=1)
