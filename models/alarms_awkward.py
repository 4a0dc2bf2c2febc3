"""The detector at its defaults, on tables as people keep them: mistyped, sorted, stacked, timed."""

import warnings
from collections.abc import Iterator

import numpy as np
from common import Results, parser
from scipy.signal import lfilter
from sklearn.datasets import load_breast_cancer

from pyro_qep import QEPOutlierDetector

NEW, COLUMNS = 2000, 8
Found = Iterator[tuple[str, float]]


def detector(seed: int) -> QEPOutlierDetector:
    return QEPOutlierDetector(random_state=seed, verbose=False)


def flagged(fitted: QEPOutlierDetector, rows: np.ndarray) -> float:
    return float((fitted.predict(rows) < 0).mean())


def curved(n_rows: int, generator: np.random.Generator) -> np.ndarray:
    shape = np.random.default_rng(0).normal(size=(3, COLUMNS))
    clean = np.sin(0.7 * generator.normal(size=(n_rows, 2)) @ shape[:2] + shape[2])
    return clean + 0.1 * generator.normal(size=clean.shape)


def typos(seed: int) -> Found:
    table, benign = load_breast_cancer(return_X_y=True)
    generator = np.random.default_rng(seed)
    cells = generator.choice(benign.sum(), 3, replace=False), generator.integers(30, size=3)
    for factor in (1, 10, 100):
        usual = table[benign == 1]
        usual[cells] *= factor
        found = flagged(detector(seed).fit(usual), table[benign == 0])
        yield f"malignant rows, with three training cells times {factor}", found


def groups(seed: int) -> Found:
    generator = np.random.default_rng(seed)
    centres = 3 * generator.normal(size=(9, COLUMNS))
    usual = centres.repeat(50, 0) + 0.1 * generator.normal(size=(450, COLUMNS))
    new = centres[generator.integers(9, size=NEW)] + 0.1 * generator.normal(size=(NEW, COLUMNS))
    odd = new + 0.3 * generator.normal(size=new.shape)
    fitted = detector(seed).fit(usual)
    yield "sorted by group: planted outliers", flagged(fitted, odd)
    yield "sorted by group: false alarms", flagged(fitted, new)
    fitted = detector(seed).fit(generator.permutation(usual))
    yield "the same, shuffled: planted outliers", flagged(fitted, odd)


def own_rows(seed: int) -> Found:
    table = curved(100, np.random.default_rng(seed))
    table[7] += 5
    fitted = detector(seed)
    alarms = np.flatnonzero(fitted.fit_predict(table) < 0)
    yield "fit_predict on 100 rows flags just the absurd one", float(list(alarms) == [7])
    again = np.nextafter(table, np.inf)
    same = np.array_equal(fitted.predict(again), fitted.predict(table))
    yield "predict is the same after a change in the last bit", float(same)


def plain(seed: int) -> Found:
    generator = np.random.default_rng(seed)
    usual, new = curved(300, generator), curved(NEW, generator)
    near = usual + 0.001 * generator.normal(size=usual.shape)
    cases = {
        "a plain table": (usual, new),
        "its first 50 rows": (usual[:50], new),
        "stacked on itself": (np.r_[usual, usual], new),
        "stacked on a near copy": (np.r_[usual, near], new),
        "a constant of 0.1, new rows in float32": (
            np.c_[usual, np.full(300, 0.1)],
            np.c_[new, np.full(NEW, 0.1)].astype(np.float32),
        ),
        "a running number": (np.c_[usual, np.arange(300)], np.c_[new, 300 + np.arange(NEW)]),
    }
    for name, (train, test) in cases.items():
        yield f"false alarms: {name}", flagged(detector(seed).fit(train), test)


def sensors(n_rows: int, rho: float, factors: bool, generator: np.random.Generator) -> np.ndarray:
    """Each follows its own AR(1), or all follow three such factors, with white noise."""
    shocks = generator.normal(size=(1000 + n_rows, COLUMNS)) * np.sqrt(1 - rho**2)
    paths = lfilter([1], [1, -rho], shocks, axis=0)[1000:]
    if not factors:
        return paths
    loadings = np.random.default_rng(0).normal(size=(3, COLUMNS))
    return paths[:, :3] @ loadings + 0.3 * generator.normal(size=paths.shape)


def series(seed: int) -> Found:
    """New rows are independent draws from the same law, which gives the long-run rate."""
    generator = np.random.default_rng(seed)
    for factors in (False, True):
        for rho in (0.95, 0.99):
            name = f"AR(1) {'factors' if factors else 'sensors'}, rho = {rho}"
            try:
                fitted = detector(seed).fit(sensors(500, rho, factors, generator))
            except ValueError:
                yield f"{name}: refused", 1.0
                continue
            yield f"{name}: refused", 0.0
            yield f"{name}: false alarms", flagged(fitted, sensors(NEW, 0, factors, generator))


def main() -> None:
    arguments = parser(__doc__, seeds=10, data=False).parse_args()
    results = Results(arguments.out, "alarms_awkward")
    warnings.simplefilter("ignore")
    for seed in range(arguments.seeds):
        for study in (typos, groups, own_rows, plain, series):
            for case, share in study(seed):
                results.add({"case": case, "seed": seed, "percent": 100 * share})
    runs = results.summarise("case")
    print(runs.groupby("case", sort=False)["percent"].agg(["mean", "count"]).round(1).to_string())


if __name__ == "__main__":
    main()
