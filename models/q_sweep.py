"""What q does, under each coupling, on the Swiss roll, oil flow and qPCR.

Each seed holds out its own fifth of the rows. To keep 240 fits short, they use 50 inducing
inputs, the Isomap starts and at most 1,000 steps. The noise is shared, as every coupling allows.
"""

import numpy as np
import seaborn as sns
from common import Results, fit, neighbour_errors, oil, parser, qpcr
from manifolds import roll

QS = (0.25, 0.5, 1, 1.5)
# At q = 2 the row and cell couplings are one model, and the joint one cannot learn q.
SETTINGS = [(coupling, q) for coupling in ("row", "cell") for q in (*QS, "learn")]
SETTINGS += [("row", 2), *(("joint", q) for q in (*QS, 2))]


def within_share(points: np.ndarray, labels: np.ndarray) -> float:
    """The share of the embedding's variance that lies within classes; smaller is more compact."""
    within = sum(points[labels == c].var(0).sum() * (labels == c).mean() for c in set(labels))
    return float(within / points.var(0).sum())


def main() -> None:
    arguments = parser(__doc__).parse_args()
    results = Results(arguments.out, "q_sweep")
    for seed in range(arguments.seeds):
        table, position = roll(seed)
        tenths = np.argsort(np.argsort(position)) // 100
        tables = {"roll": (table, tenths), "oil": oil(arguments.data), "qPCR": qpcr(arguments.data)}
        for name, (table, labels) in tables.items():
            held = np.random.default_rng(seed).permutation(len(table)) < len(table) // 5
            for coupling, q in SETTINGS:
                size = {"n_inducing": 50, "max_iter": 1000, "init": "isomap"}
                size |= {"noise": "shared", "standardize": "global"}
                lvm = fit(table[~held], seed, q=q, coupling=coupling, **size)
                results.add(
                    {"data": name, "coupling": coupling, "q": str(q), "seed": seed}
                    | {"held-out score": lvm.score(table[held])}
                    | {"neighbour errors": neighbour_errors(lvm.embedding_, labels[~held])}
                    | {"active axes": lvm.n_active_dims_, "fitted q": lvm.q_}
                    | {"within-class share": within_share(lvm.embedding_, labels[~held])}
                )
    results.runs.sort(key=lambda run: (run["data"], run["coupling"], run["q"]))
    runs = results.summarise("data", "coupling", "q")
    measures = ["held-out score", "neighbour errors", "active axes", "within-class share"]
    long = runs.melt(["data", "coupling", "q"], measures, "measure")
    grid = sns.catplot(
        long,
        x="q",
        y="value",
        hue="coupling",
        row="measure",
        col="data",
        order=[*map(str, QS), "2", "learn"],
        dodge=True,
        jitter=False,
        sharey=False,
        height=2.3,
        aspect=1.5,
        s=16,
    )
    grid.set_titles("{col_name}: {row_name}").set_ylabels("")
    grid.savefig(arguments.out / "q_sweep.png", dpi=85)


if __name__ == "__main__":
    main()
