"""From 10,000 rows to a million, and all of MNIST as one model. Each fit has its own process."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from common import Results, fit, mnist, parser
from manifolds import smooth
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from pyro_qep import QEPLVM


def measure(table: np.ndarray, seed: int, options: dict) -> tuple[dict, QEPLVM]:
    start = time.perf_counter()
    lvm = fit(table, seed, **options)
    found = {"seconds": time.perf_counter() - start, "steps": lvm.n_iter_}
    status = Path("/proc/self/status").read_text()
    found["peak MB"] = int(status.split("VmHWM:")[1].split()[0]) / 1024
    return found | {"active axes": lvm.n_active_dims_}, lvm


def simulated(n_rows: int, seed: int, options: dict) -> dict:
    """50 columns from three latents. Recovery is the R^2 of a cubic from the first three axes."""
    table, latents = smooth(3, seed, n_rows, 50)
    found, lvm = measure(table, seed, options)
    points, truth = lvm.embedding_[:10_000, :3], latents[:10_000]
    cubic = make_pipeline(PolynomialFeatures(3), LinearRegression()).fit(points[::2], truth[::2])
    return found | {"1 - R^2": 1 - cubic.score(points[1::2], truth[1::2])}


def images(data: Path, seed: int, options: dict) -> dict:
    found, lvm = measure(mnist(data)[0], seed, options)
    return found | {"test score": lvm.score(mnist(data, "test")[0][:2000])}


def main() -> None:
    arguments = parser(__doc__, seeds=3).parse_args()
    results = Results(arguments.out, "scale")
    cases = [(f"{n:,} by 50", simulated, n, {}) for n in (10**4, 10**5, 10**6)]
    cases += [("100,000 by 50, encoder", simulated, 10**5, {"encoder": True})]
    cases += [("MNIST", images, arguments.data, {})]
    cases += [("MNIST, 1,500 steps", images, arguments.data, {"tol": 0, "max_iter": 1500})]
    for seed in range(arguments.seeds):
        for name, task, source, options in cases:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                results.add(
                    {"table": name, "seed": seed}
                    | pool.submit(task, source, seed, options).result()
                )
    results.summarise("table")


if __name__ == "__main__":
    main()
