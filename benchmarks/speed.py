"""The cost of a step, of gaps and of new rows."""

import copy
import time
from unittest.mock import patch

import numpy as np
import torch
from common import Results, fit, mnist, parser

from pyro_qep.inference.train.loop import Trainer


def seconds(task, *arguments, **options) -> tuple[float, object]:
    start = time.perf_counter()
    result = task(*arguments, **options)
    return time.perf_counter() - start, result


def typical_ms(*tasks, repeats: int = 40) -> np.ndarray:
    """Each task's median time. They take turns, so that a slow spell touches all alike."""
    return 1000 * np.median([[seconds(task)[0] for task in tasks] for _ in range(repeats)], 0)


def stepper(table: np.ndarray, seed: int, **options):
    """A fitted model, and the step of a trainer that is 30 steps into such a fit."""
    with patch.object(Trainer, "retire", autospec=True) as retire:
        lvm = fit(table, seed, max_iter=30, init="pca", n_inducing=128, **options)
    fitted = copy.deepcopy(lvm)
    trainer = retire.call_args.args[0]
    # A cooling step is the dearest: it takes all columns.
    trainer.schedule.cool_from, trainer.schedule.stop = 0, 10**6
    return fitted, trainer.step


def products(n_rows: int, n_columns: int, n_inducing: int):
    """The float32 products over rows that a step on all columns cannot do without."""
    Y, W = torch.randn(n_rows, n_columns), torch.randn(n_inducing, n_columns)
    a, b, square = *torch.randn(2, n_rows, n_inducing), torch.randn(n_inducing, n_inducing)

    def run() -> None:
        a.T @ Y, Y @ W.T  # the sum for W, and the residuals
        a @ square, b @ square.T, a.T @ b  # whitening, and its two gradients
        b.T @ a, a @ square  # the sum for S, and the variances

    return run


def gaps(seed: int) -> dict[str, float]:
    """Whole fits of 100 steps on 200 rows by 5,000, over the one with no gap."""
    generator, times = np.random.default_rng(seed), {}
    table = generator.normal(size=(200, 4)) @ generator.normal(size=(4, 5000))
    table += generator.normal(size=table.shape)
    for count in (0, 1, 1000):
        table.flat[generator.choice(table.size, count, replace=False)] = np.nan
        times[count] = seconds(fit, table, seed, max_iter=100, tol=0)[0]
    return {f"wide table: {count:,} missing": times[count] / times[0] for count in (1, 1000)}


def images(threes: np.ndarray, test: np.ndarray, seed: int) -> dict[str, float]:
    lvm, step = stepper(threes, seed)
    other = stepper(threes, seed, q=2)[1]
    learned, gaussian, least = typical_ms(step, other, products(*threes.shape, 128))
    return {
        "MNIST class: step (ms)": learned,
        "MNIST class: step over its products": learned / least,
        "MNIST class: step, learned q over q = 2": learned / gaussian,
        "MNIST class: transform of 10,000 (s)": seconds(lvm.transform, test)[0],
    }


def main() -> None:
    arguments = parser(__doc__, seeds=3).parse_args()
    (pixels, digits), test = mnist(arguments.data), mnist(arguments.data, "test")[0]
    results = Results(arguments.out, "speed")
    for seed in range(arguments.seeds):
        found = images(pixels[digits == 3][:6000], test, seed) | gaps(seed)
        for name, value in found.items():
            results.add({"measure": name, "seed": seed, "value": value})
    results.summarise("measure")


if __name__ == "__main__":
    main()
