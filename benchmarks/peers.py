"""Time to equal quality beside GPy, GPyTorch, Pyro's GPLVM and qpytorch, at Q = 10 and M = 50.

Run it by ``make bench``. Each fit has a process of its own.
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
from common import Results, fit, neighbour_errors, oil, parser, qpcr
from referee import bound, collapsed
from runners.protocol import FIELDS

ROOT = Path(__file__).resolve().parents[1]
RUNNERS = {
    "pyro_qep": (sys.executable, "run_ours.py"),
    "GPy": (ROOT / ".venv-gpy/bin/python", "run_gpy.py"),
    "GPyTorch": (ROOT / ".venv-peers/bin/python", "run_gpytorch.py"),
    "pyro.contrib.gp": (ROOT / ".venv-peers/bin/python", "run_pyro.py"),
    "qpytorch": (ROOT / ".venv-peers/bin/python", "run_gpytorch.py", "qpytorch"),
}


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
    if library == "pyro_qep":
        curve["collapsed"] = [collapsed(Y, *parts) for parts in snapshots]
    return curve


def default_fit(table: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, float]:
    """Our own defaults, which the referee cannot score, at the same size."""
    start = time.perf_counter()
    lvm = fit(table, seed, n_inducing=50)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "neighbour errors": neighbour_errors(lvm.embedding_, labels)}


def main() -> None:
    options = parser(__doc__, seeds=3)
    options.add_argument("--threads", type=int, default=2)
    options.add_argument("--limit", type=float, default=np.inf, help="cut the Adam peers short (s)")
    options.add_argument("--libraries", nargs="+", default=list(RUNNERS)[1:])
    arguments = options.parse_args()
    results, curves = Results(arguments.out, "peers"), []
    for seed in range(arguments.seeds):
        for name, load in (("oil flow", oil), ("qPCR", qpcr)):
            Y, labels = load(arguments.data)
            named = {"data": name, "seed": seed}
            results.add(named | {"library": "pyro_qep, defaults"} | default_fit(Y, labels, seed))
            Y = (Y - Y.mean(0)) / (Y - Y.mean(0)).std()
            for library in ["pyro_qep", *arguments.libraries]:
                curve = run(library, Y, seed, arguments.threads, arguments.limit)
                curves.append(curve.assign(data=name, library=library, seed=seed))
                last = curve.iloc[0 if library == "pyro_qep" else -1]
                found = {"final bound": last.bound, "seconds": last.seconds, "peak MB": last.peak}
                if library == "pyro_qep":
                    ours = curve
                else:  # NaN if we never get there.
                    for kind in ("bound", "collapsed"):
                        needed = ours.seconds[ours[kind] >= last.bound].min()
                        found[f"times sooner ({kind})"] = last.seconds / needed
                results.add(named | {"library": library} | found)
    results.summarise("data", "library")
    every = pd.concat(curves, ignore_index=True)
    every.to_csv(arguments.out / "peer_curves.csv", index=False)
    style = {"kind": "line", "units": "seed", "estimator": None, "height": 3.8, "aspect": 1.25}
    grid = sns.relplot(
        every,
        x="seconds",
        y="bound",
        hue="library",
        col="data",
        facet_kws={"sharey": False},
        **style,
    )
    for name, ax in grid.axes_dict.items():
        best = every.bound[every.data == name].max()
        ax.set(xscale="log", ylim=(best - 12, best + 0.7), title=name, ylabel="bound (nats a row)")
    grid.savefig(arguments.out / "peers.png", dpi=90)


if __name__ == "__main__":
    main()
