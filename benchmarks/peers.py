"""Time to equal quality beside GPy, GPyTorch, Pyro's GPLVM and qpytorch, at Q = 10 and M = 50.

Run it by ``make bench``. Each library has a process of its own. "Below best" is against the
highest bound that any run found for the same model. A fit of ours counts only within 0.3 of that.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from common import Results, fit, oil, parser, qpcr
from referee import bound
from runners.protocol import FIELDS

ROOT = Path(__file__).resolve().parents[1]
RUNNERS = {
    "pyro_qep": (sys.executable, "run_ours.py"),
    "GPy": (ROOT / ".venv-gpy/bin/python", "run_gpy.py"),
    "GPyTorch": (ROOT / ".venv-peers/bin/python", "run_gpytorch.py"),
    "pyro.contrib.gp": (ROOT / ".venv-peers/bin/python", "run_pyro.py"),
    "qpytorch": (ROOT / ".venv-peers/bin/python", "run_gpytorch.py", "qpytorch"),
}
DEFAULTS = "pyro_qep, defaults"
NEAR_BEST = 0.3  # nats a row


def run(library: str, Y: np.ndarray, seed: int, threads: int, limit: float) -> pd.DataFrame:
    python, script, *more = RUNNERS[library]
    threads = 1 if library == "GPy" else threads  # Its small products are slower on more.
    variables = {f"{name}_NUM_THREADS": str(threads) for name in ("OMP", "MKL", "OPENBLAS")}
    variables = {k: v for k, v in os.environ.items() if k != "OPENBLAS_CORETYPE"} | variables
    with tempfile.TemporaryDirectory() as folder:
        job, result = Path(folder, "job.npz"), Path(folder, "result.npz")
        np.savez(job, Y=Y, settings=[10, 50, seed], limit=limit)
        command = [python, "-W", "ignore", ROOT / "benchmarks/runners" / script, job, result, *more]
        subprocess.run(command, env=variables, check=True)
        found = dict(np.load(result))
    snapshots = list(zip(*(found[name] for name in FIELDS), strict=True))
    curve = pd.DataFrame({"seconds": found["seconds"], "peak": found["peak_mb"]})
    curve["bound"] = [bound(Y, *parts) for parts in snapshots]
    return curve


def default_fits(table: np.ndarray, seed: int) -> pd.DataFrame:
    """Our own defaults at the same size, and a long fit. The referee cannot score that model."""
    found = []
    for options in ({}, {"tol": 0, "max_iter": 1500}):
        start = time.perf_counter()
        lvm = fit(table, seed, n_inducing=50, **options)
        seconds = time.perf_counter() - start
        found.append({"seconds": seconds, "bound": lvm.elbo_history_[-4:].mean()})
    return pd.DataFrame(found)


def judge(runs: pd.DataFrame, results: Results) -> None:
    """One line for each library and seed, from all runs on one table."""
    best = runs.groupby(runs.library == DEFAULTS).bound.transform("max")
    runs = runs.assign(below=best - runs.bound)
    for (seed, library), curve in runs.groupby(["seed", "library"], sort=False):
        mine = library.startswith("pyro_qep")
        last = curve.iloc[0 if mine else -1]
        found = {"data": last.data, "library": library, "seed": seed, "seconds": last.seconds}
        found |= {"bound": last.bound, "below best": last.below, "peak MB": last.peak}
        if not mine:  # NaN if we never get there.
            ours = runs[(runs.seed == seed) & (runs.library == "pyro_qep")]
            passed = ours.seconds.where(ours.bound >= last.bound)
            defaults = runs.seconds[(runs.seed == seed) & (runs.library == DEFAULTS)].iloc[0]
            found["over the default fit"] = last.seconds / passed.iloc[0]
            found["over a fit that counts"] = last.seconds / passed[ours.below <= NEAR_BEST].min()
            found["over our own defaults"] = last.seconds / defaults
        results.add(found)


def draw(runs: pd.DataFrame, path: Path) -> None:
    runs = runs[runs.library != DEFAULTS]
    style = {"kind": "line", "units": "seed", "estimator": None, "height": 3.8, "aspect": 1.25}
    grid = sns.relplot(
        runs,
        x="seconds",
        y="bound",
        hue="library",
        col="data",
        facet_kws={"sharey": False},
        **style,
    )
    for name, ax in grid.axes_dict.items():
        best = runs.bound[runs.data == name].max()
        ax.set(xscale="log", ylim=(best - 12, best + 0.7), title=name, ylabel="bound (nats a row)")
    grid.savefig(path, dpi=90)


def main() -> None:
    options = parser(__doc__, seeds=3)
    options.add_argument("--threads", type=int, default=2)
    options.add_argument("--limit", type=float, default=np.inf, help="cut the Adam peers short (s)")
    options.add_argument("--libraries", nargs="+", default=list(RUNNERS)[1:])
    arguments = options.parse_args()
    torch.set_num_threads(arguments.threads)
    results = Results(arguments.out, "peers")
    tables = []
    for name, load in (("oil flow", oil), ("qPCR", qpcr)):
        table = load(arguments.data)[0]
        Y = (table - table.mean(0)) / (table - table.mean(0)).std()
        fit(table[:40], 0, max_iter=2)  # The first fit imports more.
        curves = []
        for seed in range(arguments.seeds):
            curves.append(default_fits(table, seed).assign(library=DEFAULTS, seed=seed))
            for library in ["pyro_qep", *arguments.libraries]:
                curve = run(library, Y, seed, arguments.threads, arguments.limit)
                curves.append(curve.assign(library=library, seed=seed))
        tables.append(pd.concat(curves, ignore_index=True).assign(data=name))
        judge(tables[-1], results)
    results.summarise("data", "library")
    runs = pd.concat(tables, ignore_index=True)
    runs.to_csv(arguments.out / "peer_curves.csv", index=False)
    draw(runs, arguments.out / "peers.png")


if __name__ == "__main__":
    main()
