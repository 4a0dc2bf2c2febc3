"""CPU time on one thread, over that of the last release. The two take turns in one process."""

import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import torch
from common import Results, locate, parser

import pyro_qep
from pyro_qep.inference.train.loop import Trainer

RELEASE = "bfdae91"


def released(folder: str):
    """The package of that commit, under another name."""
    archive = subprocess.check_output(["git", "archive", f"{RELEASE}:pyro_qep"])
    Path(folder, "released").mkdir()
    subprocess.run(["tar", "-xC", Path(folder, "released")], input=archive, check=True)
    sys.path.append(folder)
    return import_module("released")


def seconds(task) -> tuple[float, object]:
    start = time.process_time()
    result = task()
    return time.process_time() - start, result


class Headed(pyro_qep.QEPLVMModel):
    def forward(self, Y=None, index=None):
        X = pyro.poutine.trace(super().forward).get_trace(Y, index).nodes["X"]["value"]
        pyro.sample("head", pyro.distributions.Normal(X[:, 0], 9.0), obs=torch.zeros(len(X)))


class Subclass(pyro_qep.QEPLVM):
    model_class = Headed


def steps(old, table: np.ndarray, seed: int) -> dict[str, float]:
    trainers = import_module("released.inference.svi").Trainer, Trainer, Trainer
    settings = {"max_iter": 5000, "tolerance": 0, "batch_size": len(table), "seed": seed}
    runs = []
    for estimator, trainer in zip((old.QEPLVM, pyro_qep.QEPLVM, Subclass), trainers, strict=True):
        options = {"noise": "column", "init": "pca", "max_iter": 30, "verbose": False}
        lvm = estimator(random_state=seed, **options).fit(table)
        runs.append(trainer(lvm.guide_, lvm._table(table), **settings))
    before, *now = np.median([[seconds(run.step)[0] for run in runs] for _ in range(100)], 0)
    return {"a step": now[0] / before, "a subclass's step": now[1] / before}


def fits(old, table: np.ndarray, seed: int) -> dict[str, float]:
    holed = np.where(np.random.default_rng(seed).random(table.shape) < 0.2, np.nan, table)
    found = {}
    for name, given in (("a fit", table), ("a fit with gaps", holed)):
        lvms = (package.QEPLVM(random_state=seed, verbose=False) for package in (old, pyro_qep))
        before, now = (seconds(partial(lvm.fit, given))[0] for lvm in lvms)
        found[name] = now / before
    return found


def main() -> None:
    arguments = parser(__doc__, seeds=3).parse_args()
    results = Results(arguments.out, "release")
    wine = pd.read_csv(locate(arguments.data, "tables/wine_red.csv"))
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        old = released(folder)
        for seed in range(arguments.seeds):
            table = wine.sample(500, random_state=seed).to_numpy()
            for name, ratio in (steps(old, table, seed) | fits(old, table, seed)).items():
                results.add({"measure": name, "seed": seed, "ratio": ratio})
    results.summarise("measure")


if __name__ == "__main__":
    main()
