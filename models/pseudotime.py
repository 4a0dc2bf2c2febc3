"""Pseudotime of the qPCR cells: the number of cells in the embryo is the first axis's prior.

A fifth of the cells is held out and embedded with no capture time, to test what the axis learned.
"""

import matplotlib.pyplot as plt
import numpy as np
from common import Results, fit, parser, qpcr
from scipy.stats import spearmanr

from pyro_qep import plots


def main() -> None:
    arguments = parser(__doc__).parse_args()
    table, stages = qpcr(arguments.data)
    divisions = np.log2([int(stage.split()[0]) for stage in stages])
    time = (divisions - divisions.mean()) / divisions.std()
    results = Results(arguments.out, "pseudotime")
    for seed in range(arguments.seeds):
        held = np.random.default_rng(seed).permutation(len(table)) < len(table) // 5
        plain = fit(table[~held], seed, n_components=5)
        timed = fit(
            table[~held], seed, {"prior_mean": time[~held], "prior_std": 0.25}, n_components=5
        )
        best = np.abs(spearmanr(plain.embedding_, time[~held]).statistic[-1, :-1]).argmax()
        own = list(timed.axis_order_).index(0)
        for name, lvm, axis in (("none, best axis", plain, best), ("capture time", timed, own)):
            found = abs(spearmanr(lvm.transform(table[held])[:, axis], time[held]).statistic)
            results.add({"prior": name, "seed": seed, "held-out rank correlation": found})
        if seed == 0:
            plots.latent(timed, stages[~held], axes=(own, int(own == 0))).set_xlabel("pseudotime")
            plt.savefig(arguments.out / "pseudotime.png", dpi=90)
    results.summarise("prior")


if __name__ == "__main__":
    main()
