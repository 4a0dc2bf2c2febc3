"""What each part that follows a fit earns: the map's, the gaps' and the mixture prior's.

Each table is fitted once, and each part is then taken out in turn.
"""

from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import dimensions
import gaps
import numpy as np
import torch
from common import Results, fit, parser
from labelled import split
from latent_space import judged
from sklearn.manifold import TSNE
from sklearn.preprocessing import StandardScaler

from pyro_qep.jobs.gaps import bank, donors
from pyro_qep.jobs.map import layout
from pyro_qep.jobs.map import map as maps
from pyro_qep.parts import mixture

MAP = {
    "nothing": nullcontext,
    "own layout": lambda: patch.object(
        maps, "lay_out", lambda points, _: TSNE(random_state=0).fit_transform(points)
    ),
    "far distances": lambda: patch.object(layout, "_FAR_WEIGHT", 0),
    "cells": lambda: patch.object(maps, "_CELLS", 0),
}
GAPS = {
    "nothing": nullcontext,
    "trend": lambda: patch.object(bank, "_shift", lambda error, *_: 0 * error),
    "donors": lambda: patch.object(bank, "best_share", lambda *_: 0.0),
    "donors' reach": lambda: patch.object(donors.Donors, "reach", lambda _, x: np.ones(len(x))),
}
PRIOR = {
    "nothing": nullcontext,
    "mixture": lambda: patch.object(mixture, "_SIZES", ()),
    "sharpening": lambda: patch.object(mixture, "_SHARPENING", 0),
}
LABELLED = "wine", "breast cancer", "digits", "oil flow", "qPCR", "ionosphere"
NARROW = "concrete", "airfoil", "wine_red", "raisin", "log-normal"


def afresh(lvm):
    lvm._held = replace(lvm._fit)
    return lvm


def of_the_map(lvm, train, labels, new, new_labels):
    scaler = StandardScaler().fit(train)
    for name, removed in MAP.items():
        with removed():
            places = afresh(lvm).map_
        held_out = lvm.map(new), scaler.transform(new), new_labels
        yield name, judged(places, scaler.transform(train), labels, *held_out)


def of_the_prior(lvm, new):
    order = np.random.default_rng(0).permutation(len(lvm.embedding_))
    mean, std = torch.tensor(lvm._fit.posterior.moments[:, order])
    for name, removed in PRIOR.items():
        with removed():
            learned = mixture.learn(mean, std**2 * lvm.guide_.typical_share())
        lvm.model_.latents.learned.value = learned
        yield name, {"score": lvm.score(new)}


def of_the_gaps(table, holed, seed):
    lvm = fit(holed, seed)
    for name, removed in GAPS.items():
        with removed():
            draws = np.array(afresh(lvm).sample_imputations(holed, gaps.DRAWS, seed))
            yield name, gaps.measures(table, holed, draws, *lvm.impute(holed, return_std=True))


def main() -> None:
    arguments = parser(__doc__, seeds=1).parse_args()
    results = {
        part: Results(arguments.out, f"ablations_{part}") for part in ("map", "prior", "gaps")
    }

    def add(part, runs, table, seed):
        for name, run in runs:
            results[part].add({"without": name, "table": table, "seed": seed} | run)

    for seed in range(arguments.seeds):
        cases = {name: split(name, arguments.data, seed) for name in LABELLED}
        clusters = dimensions.table("clusters", 2, seed, 500)[0]
        side = clusters[:, 0] > 0
        cases["simulated clusters"] = (clusters[:400], side[:400]), (clusters[400:], side[400:])
        for name, (train, new) in cases.items():
            lvm = fit(train[0], seed)
            add("map", of_the_map(lvm, *train, *new), name, seed)
            add("prior", of_the_prior(lvm, new[0]), name, seed)
        for name in NARROW:
            hidden = gaps.hide(name, arguments.data / "tables", "dependent", seed)
            add("gaps", of_the_gaps(*hidden, seed), name, seed)
    for found in results.values():
        runs = found.summarise("without", "table").drop(columns="table")
        print(runs.groupby(["without", "seed"], sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()
