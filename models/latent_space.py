"""The default embedding and map beside PCA, kernel PCA, t-SNE, UMAP and PaCMAP.

It needs umap-learn and pacmap. The peers see standardised columns, with gaps filled by KNNImputer.
Each picture is judged against the clean, standardised rows, and by labels that no fit sees.
"""

import time
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import Results, fit, parser
from labelled import TABLES, split
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr
from sklearn.decomposition import PCA, KernelPCA
from sklearn.impute import KNNImputer
from sklearn.manifold import TSNE
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

CONDITIONS = ("clean", "gaps", "noise", "outliers")
_NEIGHBOURS = 5


def spoiled(table: np.ndarray, condition: str, spread: np.ndarray, generator) -> np.ndarray:
    """A third of the cells hidden; noise as large as the signal; or one row in twenty wild."""
    normal = generator.normal(size=table.shape) * spread
    return {
        "clean": table,
        "gaps": np.where(generator.random(table.shape) < 1 / 3, np.nan, table),
        "noise": table + normal,
        "outliers": table + 8 * normal * (generator.random((len(table), 1)) < 0.05),
    }[condition]


def judged(points, clean, labels, new=None, new_clean=None, new_labels=None) -> dict[str, float]:
    """Neighbours' labels, trustworthiness, and the rank correlation of distances."""
    own = np.diag(np.full(len(points), np.inf))
    apart, truth = (cdist(a, b) for a, b in ((points, points), (clean, clean)))
    pairs = {"": (apart + own, truth + own, labels, pdist(points), pdist(clean))}
    if new is not None:
        apart, truth = cdist(new, points), cdist(new_clean, clean)
        pairs["held out: "] = apart, truth, new_labels, apart.ravel(), truth.ravel()
    found = {}
    for prefix, (apart, truth, own_labels, *distances) in pairs.items():
        near = apart.argsort(1)[:, :_NEIGHBOURS]
        ranks = np.take_along_axis(truth.argsort(1).argsort(1) + 1, near, 1)
        excess = np.maximum(ranks - _NEIGHBOURS, 0).mean()
        found[prefix + "labels"] = (labels[near] == own_labels[:, None]).mean()
        found[prefix + "trust"] = 1 - 2 * excess / (2 * len(points) - 3 * _NEIGHBOURS - 1)
        found[prefix + "distances"] = spearmanr(*distances).statistic
    return found


def peers(train: np.ndarray, new: np.ndarray, seed: int) -> dict[str, tuple]:
    from pacmap import PaCMAP
    from umap import UMAP

    prepare = make_pipeline(StandardScaler(), KNNImputer()).fit(train)
    train, new = prepare.transform(train), prepare.transform(new)
    methods = {
        "PCA, 10 axes": PCA(min(10, train.shape[1])),
        "PCA": PCA(2),
        "kernel PCA": KernelPCA(2, kernel="rbf"),
        "UMAP": UMAP(random_state=seed),
    }
    found = {name: (m.fit_transform(train), m.transform(new)) for name, m in methods.items()}
    pacmap = PaCMAP(random_state=seed)
    return found | {
        "scaled columns": (train, new),
        "t-SNE": (TSNE(random_state=seed).fit_transform(train), None),
        "PaCMAP": (pacmap.fit_transform(train), pacmap.transform(new, basis=train)),
    }


def ours(train: np.ndarray, new: np.ndarray, seed: int) -> dict[str, tuple]:
    start, lvm = time.process_time(), fit(train, seed)
    middle, places = time.process_time(), lvm.map_
    share = {"time over the fit's": (time.process_time() - middle) / (middle - start)}
    axes = {"active axes": lvm.n_active_dims_, "factors": lvm.n_noise_axes_}
    return {
        "our embedding": (lvm.embedding_, lvm.transform(new), axes),
        "our map": (places, lvm.map(new), share),
    }


SIDES = {"ours": ours, "peers": peers}


def picture(found: dict[str, tuple], labels: np.ndarray, path) -> None:
    figure, axes = plt.subplots(1, 4, figsize=(13, 3.5), layout="constrained")
    for ax, name in zip(axes, ("our map", "PCA", "t-SNE", "UMAP"), strict=True):
        ax.scatter(*found[name][0].T, c=pd.factorize(labels)[0], cmap="tab10", s=8)
        ax.set(title=name, xticks=[], yticks=[])
    figure.savefig(path, dpi=80)


def main() -> None:
    options = parser(__doc__, seeds=3)
    options.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=CONDITIONS)
    options.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    options.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    arguments = options.parse_args()
    results = Results(arguments.out, "latent_space")
    warnings.simplefilter("ignore")
    for seed, condition in ((s, c) for s in range(arguments.seeds) for c in arguments.conditions):
        for name in arguments.tables:
            (clean, labels), (new_clean, new_labels) = split(name, arguments.data, seed)
            scaler, generator = StandardScaler().fit(clean), np.random.default_rng(seed)
            train, new = (
                spoiled(t, condition, clean.std(0), generator) for t in (clean, new_clean)
            )
            found = {}
            for side in arguments.sides:
                found |= SIDES[side](train, new, seed)
            truth = scaler.transform(clean), scaler.transform(new_clean)
            for method, (points, placed, *notes) in found.items():
                run = {"condition": condition, "table": name, "method": method, "seed": seed}
                run |= judged(points, truth[0], labels, placed, truth[1], new_labels)
                if name == "qPCR" and method == "our embedding":
                    stage = [int(label.split()[0]) for label in labels]
                    run["stage"] = np.abs(spearmanr(points, stage).statistic[-1, :-1]).max()
                results.add(run | dict(*notes))
            if (name, seed, condition) == ("qPCR", 0, "gaps") and len(arguments.sides) > 1:
                picture(found, labels, arguments.out / "maps.png")
    runs = pd.DataFrame(results.runs).drop(columns="table")
    results.runs = runs.groupby(["condition", "method", "seed"]).mean().reset_index()
    results.summarise("condition", "method")


if __name__ == "__main__":
    main()
