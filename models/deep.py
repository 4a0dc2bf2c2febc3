"""Two axes over a hidden layer of ten, beside shallow fits, t-SNE and, if it is installed, UMAP."""

import time
from importlib.util import find_spec
from itertools import product

import numpy as np
from common import Results, fit, locate, neighbour_errors, oil, parser
from sklearn.datasets import load_digits
from sklearn.manifold import TSNE

FITS = {
    "deep": {"n_components": 2, "hidden": (10,)},
    "shallow, 2": {"n_components": 2},
    "shallow, 10": {},
}


def tables(data) -> dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """1,000 training rows, their labels, and held-out rows."""
    order = np.random.default_rng(0).permutation
    mfeat, found = np.load(locate(data, "mfeat.npz")), {}
    for name, (rows, labels) in {
        "digits": load_digits(return_X_y=True),
        "mfeat kar": (mfeat["kar"].astype(float), mfeat["label"]),
    }.items():
        train, test = np.split(order(len(rows))[:1400], [1000])
        found[name] = rows[train], labels[train], rows[test]
    return {"oil flow": (*oil(data), oil(data, "test")[0])} | found


def run(train, labels, test, seed: int, **options: object) -> dict[str, float]:
    start = time.process_time()
    lvm = fit(train, seed, **options)
    seconds, errors = time.process_time() - start, neighbour_errors(lvm.embedding_, labels)
    return {"neighbour errors": errors, "test score": lvm.score(test), "CPU seconds": seconds}


def main() -> None:
    options = parser(__doc__)
    shown = "seeds that also have the shallow fits, and shared noise"
    options.add_argument("--compared-seeds", type=int, default=1, help=shown)
    arguments = options.parse_args()
    results, maps = Results(arguments.out, "deep"), {"t-SNE": TSNE}
    if find_spec("umap"):
        maps["UMAP"] = __import__("umap").UMAP
    for name, parts in tables(arguments.data).items():
        for seed in range(arguments.seeds):
            every = list(product(FITS, ("auto", "shared")))
            for method, noise in every if seed < arguments.compared_seeds else every[:1]:
                named = {"data": name, "method": method, "noise": noise, "seed": seed}
                results.add(named | run(*parts, seed, noise=noise, **FITS[method]))
            for method, kind in maps.items():
                errors = neighbour_errors(kind(random_state=seed).fit_transform(parts[0]), parts[1])
                named = {"data": name, "method": method, "noise": "", "seed": seed}
                results.add(named | {"neighbour errors": errors})
    results.summarise("data", "method", "noise")


if __name__ == "__main__":
    main()
