"""Draws and fills on narrow tables, beside R's mice and missForest, and miceforest.

The peers need Rscript, with mice and missForest, and the Python package miceforest. A fifth of the
cells of 500 rows is hidden: at random, or more often where the first column is high.
"""

import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import Results, fit, locate, parser
from scipy.stats import rankdata
from sklearn.datasets import load_wine

TABLES = "concrete", "airfoil", "wine_red", "obesity", "bike", "blood", "raisin", "parkinsons"
DRAWS = 5


def hide(name: str, data: Path, pattern: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(seed)
    if name == "log-normal":
        logs = generator.normal(size=(300, 2)) @ generator.normal(size=(2, 8))
        table = np.exp(0.6 * logs + 0.4 * generator.normal(size=logs.shape))
    else:
        table = load_wine().data if name == "wine" else pd.read_csv(locate(data, f"{name}.csv"))
    table = generator.permutation(np.asarray(table, float))[:500]
    chance = np.full(table.shape, 0.2)
    if pattern == "dependent":
        chance *= 2 * rankdata(table[:, 0])[:, None] / len(table)
        chance[:, 0] = 0
    return table, np.where(generator.random(table.shape) < chance, np.nan, table)


def ours(holed: np.ndarray, seed: int) -> tuple:
    lvm = fit(holed, seed)
    draws = np.array(lvm.sample_imputations(holed, DRAWS, seed))
    return draws, *lvm.impute(holed, return_std=True)


def in_r(method: str, holed: np.ndarray, seed: int) -> tuple:
    with tempfile.TemporaryDirectory() as folder:
        given, done = Path(folder, "given.csv"), Path(folder, "done.csv")
        pd.DataFrame(holed).add_prefix("x").to_csv(given, index=False)
        script = Path(__file__).with_suffix(".R")
        command = ["Rscript", script, method, str(DRAWS), str(seed), given, done]
        subprocess.run(command, check=True, capture_output=True)
        draws = pd.read_csv(done).to_numpy(float).reshape(-1, *holed.shape)
    return draws, draws.mean(0), None


def boosted(holed: np.ndarray, seed: int) -> tuple:
    from miceforest import ImputationKernel

    frame = pd.DataFrame(holed).add_prefix("x")
    kernel = ImputationKernel(frame, num_datasets=DRAWS, random_state=seed)
    kernel.mice(2, num_threads=1)
    draws = np.array([kernel.complete_data(k) for k in range(DRAWS)])
    return draws, draws.mean(0), None


METHODS = {"QEPLVM": ours, "miceforest": boosted}
METHODS |= {name: partial(in_r, name) for name in ("cart", "pmm", "missForest")}


def measures(table: np.ndarray, holed: np.ndarray, draws, mean, std) -> dict[str, float]:
    """In standard deviations. This estimate of the CRPS is unbiased for any number of draws."""
    gaps, count = np.isnan(holed), len(draws)
    errors = np.sort((draws - table) / table.std(0), 0)[:, gaps]
    found = {"RMS error": np.sqrt(np.mean(((mean - table) / table.std(0))[gaps] ** 2))}
    if count > 1:
        apart = (2 * np.arange(count) - count + 1) @ errors / (count * (count - 1))
        found["CRPS"] = np.mean(np.abs(errors).mean(0) - apart)
        odd = (draws < 0) & (table >= 0).all(0) | (draws % 1 != 0) & (table % 1 == 0).all(0)
        found["impossible"] = odd.sum()
    if std is not None:
        found["coverage"] = (np.abs(mean - table) <= 1.96 * std)[gaps].mean()
    return found


def main() -> None:
    options = parser(__doc__, seeds=1)
    options.add_argument("--tables", nargs="+", default=[*TABLES, "wine", "log-normal"])
    options.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    options.add_argument("--patterns", nargs="+", default=["random", "dependent"])
    arguments = options.parse_args()
    results = Results(arguments.out, "gaps")
    for seed in range(arguments.seeds):
        for pattern in arguments.patterns:
            for name in arguments.tables:
                table, holed = hide(name, arguments.data / "tables", pattern, seed)
                for method in arguments.methods:
                    start, found = time.process_time(), METHODS[method](holed, seed)
                    run = {"gaps": pattern, "table": name, "method": method, "seed": seed}
                    run["seconds in Python"] = time.process_time() - start
                    results.add(run | measures(table, holed, *found))
    results.summarise("gaps", "table", "method")


if __name__ == "__main__":
    main()
