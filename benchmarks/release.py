"""Fits beside those of version 0.1.0, taken from git. The two take turns, a process for each."""

import subprocess
import sys
import tempfile
from pathlib import Path

from apart import apart, measure
from common import Results, mnist, neighbour_errors, oil, parser, qpcr
from manifolds import smooth
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import pyro_qep

RELEASE = "20f1c16"


def labelled(load):
    def run(data: Path, seed: int, options: dict) -> dict:
        table, labels = load(data)
        found, lvm = measure(table, seed, options)
        return found | {"quality": neighbour_errors(lvm.embedding_, labels)}

    return run


def threes(data: Path, seed: int, options: dict) -> dict:
    """The quality is the mean of the last bounds."""
    images, digits = mnist(data)
    found, lvm = measure(images[digits == 3][:6000], seed, options | {"n_inducing": 128})
    return found | {"quality": lvm.elbo_history_[-10:].mean()}


def million(data: Path, seed: int, options: dict) -> dict:
    """50 columns from three latents. The quality is 1 - R^2 of a cubic from three axes to them."""
    table, latents = smooth(3, seed, 10**6, 50)
    found, lvm = measure(table, seed, options)
    points, truth = lvm.embedding_[:10_000, :3], latents[:10_000]
    cubic = make_pipeline(PolynomialFeatures(3), LinearRegression()).fit(points[::2], truth[::2])
    return found | {"quality": 1 - cubic.score(points[1::2], truth[1::2])}


TABLES = {"oil": labelled(oil), "qPCR": labelled(qpcr), "MNIST": threes, "million": million}


def run(name: str, data: Path, seed: int) -> dict:
    return {"version": pyro_qep.__version__} | TABLES[name](data, seed, {})


def main() -> None:
    options = parser(__doc__, seeds=3)
    options.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    arguments = options.parse_args()
    results = Results(arguments.out, "release")
    with tempfile.TemporaryDirectory() as old:
        archive = subprocess.check_output(["git", "archive", RELEASE, "pyro_qep"])
        subprocess.run(["tar", "-xC", old], input=archive, check=True)
        for name in arguments.tables:
            for seed in range(1 if name == "million" else arguments.seeds):
                for path in ([old, *sys.path], sys.path):  # A spawned process inherits it.
                    sys.path = path
                    found = apart(run, name, arguments.data, seed)
                    results.add({"table": name, "seed": seed} | found)
    results.summarise("table", "version")


if __name__ == "__main__":
    main()
