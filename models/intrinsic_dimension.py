"""Does the default fit, with ten axes, find the dimension of a known manifold?"""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from common import Results, fit, parser, start_alone
from manifolds import roll, smooth
from scipy.stats import spearmanr

from pyro_qep import plots

ROLLS = {
    "Swiss roll": roll,
    "roll with a hole": partial(roll, hole=True),
    "roll turned into 10 columns": partial(roll, n_columns=10),
}


def along(points: np.ndarray, position: np.ndarray) -> float:
    """The best rank correlation of one of the first two axes with the position along the roll."""
    return max(abs(spearmanr(axis, position).statistic) for axis in points.T[:2])


def main() -> None:
    arguments = parser(__doc__, seeds=10, data=False).parse_args()
    results = Results(arguments.out, "intrinsic_dimension")
    cases = {name: (make, 2) for name, make in ROLLS.items()}
    cases |= {f"smooth, {k} dimensions": (partial(smooth, k), k) for k in (1, 3, 5)}
    for name, (make, size) in cases.items():
        for seed in range(arguments.seeds if name in ROLLS else min(arguments.seeds, 5)):
            table, truth = make(seed)
            lvm, start = (
                fit(table, seed),
                start_alone("isomap", table, 10),
            )
            run = {"data": name, "seed": seed, "active axes": lvm.n_active_dims_}
            run["axes of the start"] = start.shape[1]
            found = lvm.n_active_dims_ == size
            if name in ROLLS:
                run["correlation"] = along(lvm.embedding_, truth)
                run["correlation of the start"] = along(start, truth)
                found = found and run["correlation"] > 0.99
            results.add(run | {"found": found})
            if name == "roll with a hole" and seed == 0:
                figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
                plots.latent(lvm, truth, ax=left)
                plots.relevance(lvm, ax=right)
                figure.savefig(arguments.out / "intrinsic_dimension.png", dpi=90)
    print(results.summarise("data").groupby("data")["found"].agg(["sum", "count"]))


if __name__ == "__main__":
    main()
