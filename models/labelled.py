"""Real tables with labels, which only ever judge a result."""

from pathlib import Path

import numpy as np
import pandas as pd
from common import locate, oil, qpcr
from sklearn import datasets


def _mfeat(data: Path, view: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(locate(data, "mfeat.npz")) as file:
        return file[view].astype(float), file["label"]


def _ionosphere(data: Path) -> tuple[np.ndarray, np.ndarray]:
    frame = pd.read_csv(locate(data, "ionosphere.csv"))
    return frame.drop(columns="label").to_numpy(float), frame["label"].to_numpy()


TABLES = {
    "iris": lambda data: datasets.load_iris(return_X_y=True),
    "wine": lambda data: datasets.load_wine(return_X_y=True),
    "breast cancer": lambda data: datasets.load_breast_cancer(return_X_y=True),
    "digits": lambda data: datasets.load_digits(return_X_y=True),
    "oil flow": oil,
    "qPCR": qpcr,
    "ionosphere": _ionosphere,
    **{view: lambda data, view=view: _mfeat(data, view) for view in ("zer", "fou", "kar")},
}


def split(name: str, data: Path, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """At most 500 training rows and 100 held out, each with its labels."""
    table, labels = TABLES[name](data)
    order = np.random.default_rng(seed).permutation(len(table))[:600]
    held = min(len(order) // 6, 100)
    return [(table[some], labels[some]) for some in (order[held:], order[:held])]
