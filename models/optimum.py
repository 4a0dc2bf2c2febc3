"""Whether default fits agree across seeds, and what each move and guard of the search is worth.

A real table is the same for every seed, and a simulated one is drawn anew. ``--without`` takes a
rule out, and ``--longer`` trains on for that many steps in all.
"""

import time
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pandas as pd
import shapes
from common import Results, fit, locate, parser, qpcr
from labelled import TABLES, split
from sklearn.datasets import load_wine
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale

ROWS = 500  # of which the last 100 are held out
SEARCH = "pyro_qep.inference.start.search."
COVARIANCE = "pyro_qep.parts.likelihoods.covariance."
WITHOUT = {
    "nothing": nullcontext,
    "drops": lambda: patch(SEARCH + "Search._drop_axes"),
    "layout": lambda: patch(SEARCH + "Search._lay_out_again"),
    "weights": lambda: patch(SEARCH + "weighed", lambda rows, _: rows),
    "slowing": lambda: patch("pyro_qep.inference.train.loop.Trainer._match_lengthscales"),
    "wait": lambda: patch("pyro_qep.inference.train.schedule._FORMED", 1),
    "beside": lambda: patch(COVARIANCE + "_gain_beside", lambda found, root, gain: gain),
}


def _linear(generator, n_columns: int, rank: int, noise: float) -> np.ndarray:
    table = generator.normal(size=(ROWS, rank)) @ generator.normal(size=(rank, n_columns))
    return table + noise * generator.normal(size=table.shape)


def _noisy(generator, table: np.ndarray) -> np.ndarray:
    return table / table.std() + 0.1 * generator.normal(size=table.shape)


def _tanh(generator) -> np.ndarray:
    hidden = np.tanh(_linear(generator, 30, 6, 0) / 6**0.5)
    return _noisy(generator, hidden @ generator.normal(size=(30, 50)))


def _helix(generator) -> np.ndarray:
    place = generator.uniform(0, 4 * np.pi, ROWS)
    points = scale(np.c_[np.cos(place), np.sin(place), place])
    return _noisy(generator, points @ generator.normal(size=(3, 20)))


SIMULATED = {
    "noise": lambda generator: generator.normal(size=(2 * ROWS, 5)),
    "two factors": lambda generator: _linear(generator, 8, 2, 0.5),
    "five clean factors": lambda generator: _linear(generator, 20, 5, 0.05),
    "six through tanh": _tanh,
    "helix": _helix,
    "sheet": shapes.sheet,
}
NAMES = ["duck", *TABLES, *SIMULATED]


def load(name: str, data, seed: int) -> tuple:
    """The training rows, their labels or angles, and any held-out rows."""
    if name in SIMULATED:
        table = SIMULATED[name](np.random.default_rng(seed))
        return table[:-100], None, table[-100:]
    if name == "duck":
        frame = pd.read_csv(locate(data, "coil_duck.csv"))
        return frame.drop(columns="angle").to_numpy(float), frame["angle"].to_numpy(), None
    if name == "qPCR":
        table, labels = qpcr(data)
        return table[:400], labels[:400], table[400:]
    if name == "wine":
        return *load_wine(return_X_y=True), None
    (train, labels), (test, _) = split(name, data, 0)
    return train, labels, test


def agreement(points: np.ndarray, labels: np.ndarray) -> float:
    near = NearestNeighbors(n_neighbors=5).fit(points).kneighbors(return_distance=False)
    return (labels[near] == labels[:, None]).mean()


def angle_error(points: np.ndarray, degrees: np.ndarray) -> float:
    """The mean error of the first two axes' angle, after the best turn or mirroring."""
    found = np.arctan2(*scale(points[:, :2]).T)
    errors = np.exp(1j * (np.array([[1], [-1]]) * found - np.radians(degrees)))
    return np.degrees(np.abs(np.angle(errors / errors.mean(1, keepdims=True)))).mean(1).min()


def measure(name: str, data, seed: int, longer: int | None) -> dict[str, object]:
    train, labels, test = load(name, data, seed)
    start = time.process_time()
    lvm = fit(train, seed, **{"tol": 0, "max_iter": longer} if longer else {})
    run = {"seconds": time.process_time() - start, "steps": lvm.n_iter_}
    run |= {"axes": lvm.n_active_dims_, "noise": lvm.noise_}
    run["bound"] = lvm.elbo_history_[-16:].mean()
    if test is not None:
        run["held out"] = lvm.score(test)
    if name == "duck":
        run["angle"] = angle_error(lvm.embedding_, labels)
    elif labels is not None:
        run["labels over raw"] = agreement(lvm.embedding_, labels) - agreement(scale(train), labels)
    return run


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--tables", nargs="+", choices=NAMES, default=NAMES)
    options.add_argument("--without", nargs="+", choices=WITHOUT, default=["nothing"])
    options.add_argument("--longer", type=int)
    arguments = options.parse_args()
    results = Results(arguments.out, "optimum")
    for rule in arguments.without:
        for name in arguments.tables:
            for seed in range(arguments.seeds):
                with WITHOUT[rule]():
                    run = measure(name, arguments.data, seed, arguments.longer)
                results.add({"without": rule, "table": name, "seed": seed} | run)
    results.summarise("without", "table")


if __name__ == "__main__":
    main()
