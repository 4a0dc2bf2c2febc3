"""One MNIST class, the cost of a step, of learning q, and of ``transform``."""

import time

import numpy as np
import torch
from common import Results, fit, mnist, oil, parser, qpcr

from pyro_qep.inference.svi import Trainer


def seconds(task, *arguments, **options) -> tuple[float, object]:
    start = time.perf_counter()
    result = task(*arguments, **options)
    return time.perf_counter() - start, result


def typical_ms(*tasks, repeats: int = 60) -> np.ndarray:
    """Each task's median time. They take turns, so that a slow spell touches all alike."""
    return 1000 * np.median([[seconds(task)[0] for task in tasks] for _ in range(repeats)], 0)


def stepper(table: np.ndarray, **options):
    lvm = fit(table, 0, max_iter=30, init="pca", **options)
    settings = {"max_iter": 5000, "tolerance": 0, "batch_size": len(table), "seed": 0}
    trainer = Trainer(lvm.guide_, lvm._table(table), **settings)
    trainer.schedule.cool_from = 0  # A cooling step is the dearest: it takes all columns.
    return trainer.step


def products(n_rows: int, n_columns: int, n_inducing: int):
    """The float32 products over rows that a step on all columns cannot do without."""
    Y, W = torch.randn(n_rows, n_columns), torch.randn(n_inducing, n_columns)
    a, b, square = *torch.randn(2, n_rows, n_inducing), torch.randn(n_inducing, n_inducing)

    def run() -> None:
        a.T @ Y, Y @ W.T  # the sum for W, and the residuals
        a @ square, b @ square.T, a.T @ b  # whitening, and its two gradients
        b.T @ a, a @ square  # the sum for S, and the variances

    return run


def main() -> None:
    arguments = parser(__doc__, seeds=3).parse_args()
    (images, digits), test = mnist(arguments.data), mnist(arguments.data, "test")[0]
    threes, results = images[digits == 3][:6000], Results(arguments.out, "speed")
    tables = {
        "oil flow": oil(arguments.data)[0],
        "qPCR": qpcr(arguments.data)[0],
        "MNIST class": threes,
    }
    for seed in range(arguments.seeds):
        found = {}
        for name, table in tables.items():
            size = {"n_inducing": 128 if table is threes else 100}
            gaussian = seconds(fit, table, seed, q=2, **size)[0]
            found[f"{name}: fit (s)"], lvm = seconds(fit, table, seed, **size)
            found[f"{name}: fit, learned q over q = 2"] = found[f"{name}: fit (s)"] / gaussian
            steps = [stepper(table, q=q, **size) for q in ("learn", 2)]
            learned, gaussian, least = typical_ms(
                *steps, products(*table.shape, size["n_inducing"])
            )
            found[f"{name}: step, learned q over q = 2"] = learned / gaussian
        found["MNIST class: step (ms)"], found["MNIST class: step over its products"] = (
            learned,
            learned / least,
        )
        found["MNIST class: transform of 10,000 (s)"] = seconds(lvm.transform, test)[0]
        for name, value in found.items():
            results.add({"measure": name, "seed": seed, "value": value})
    results.summarise("measure")


if __name__ == "__main__":
    main()
