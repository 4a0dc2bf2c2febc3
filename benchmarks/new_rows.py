"""The processor time and the memory that new rows take, for a QEP-LVM and for the detector.

To compare with another commit, run it again with that commit's package first on ``PYTHONPATH``.
"""

import time
from multiprocessing import get_context
from pathlib import Path
from threading import Event, Thread

import numpy as np
import pandas as pd
import psutil
from common import Results, fit, locate, parser

import pyro_qep


def cpu_ms(task, table: np.ndarray) -> float:
    """The median, after one row to warm up."""
    task(table[:1])
    times = []
    for _ in range(3 if len(table) > 1 else 9):
        start = time.process_time()
        task(table)
        times.append(time.process_time() - start)
    return 1000 * float(np.median(times))


def added_mb(path: Path, table: np.ndarray) -> float:
    lvm, process, done = pyro_qep.QEPLVM.load(path), psutil.Process(), Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    Thread(target=watch).start()
    lvm.impute(table)
    done.set()
    return (max(sizes) - sizes[0]) / 2**20


def sines(n_rows: int, n_columns: int) -> np.ndarray:
    generator = np.random.default_rng(0)
    signal = np.sin(generator.normal(size=(n_rows, 3)) @ generator.normal(size=(3, n_columns)) / 2)
    return signal + 0.1 * generator.normal(size=signal.shape)


def holed(table: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(1).random(table.shape) < 0.2, np.nan, table)


def main() -> None:
    arguments = parser(__doc__).parse_args()
    results = Results(arguments.out, "new_rows")

    narrow = sines(3500, 8)
    fit(narrow[:500], 0, init="pca", max_iter=200).save(path := arguments.out / "narrow.qep")
    with get_context("spawn").Pool(1) as fresh:
        memory = fresh.apply(added_mb, (path, holed(narrow[500:])))
    results.add({"task": "impute, added MB on 3,000 by 8", "MB": memory})
    wine = pd.read_csv(locate(arguments.data, "tables/wine_red.csv")).to_numpy()
    train, new = np.random.default_rng(0).permutation(wine)[:1000].reshape(2, 500, -1)
    lvm = fit(train, 0)
    tasks = {"impute": (lvm.impute, holed(new)), "score_samples": (lvm.score_samples, new)}
    if hasattr(pyro_qep, "QEPOutlierDetector"):
        wide = sines(1500, 50)
        detector = pyro_qep.QEPOutlierDetector(random_state=0, verbose=False).fit(wide[:500])
        tasks["p_values"] = detector.p_values, wide[500:]
        tasks["p_values with gaps"] = detector.p_values, holed(wide[500:600])
        tasks["explain"] = detector.explain, wide[500:]
    for name, (task, table) in tasks.items():
        one = table[[np.isnan(table).any(1).argmax()]]
        times = {"ms": cpu_ms(task, table), "ms for one row": cpu_ms(task, one)}
        results.add({"task": name, "rows": len(table)} | times)


if __name__ == "__main__":
    main()
