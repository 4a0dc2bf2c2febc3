"""The Kang cells: raw counts, and log-normalised values with the condition as a covariate.

Harmony runs beside them if harmonypy is installed.
"""

from importlib.util import find_spec

import anndata
import numpy as np
from common import Results, fit, locate, parser
from scipy import sparse
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors


def shares(points: np.ndarray, obs) -> dict[str, float]:
    """The share of a cell's 15 neighbours with its type, and with its condition."""
    near = NearestNeighbors(n_neighbors=15).fit(points).kneighbors(return_distance=False)
    labels = {"type": obs["cluster_id"].to_numpy(str), "condition": obs["group_id"].to_numpy(str)}
    return {name: (own[near] == own[:, None]).mean() for name, own in labels.items()}


def load(data):
    cells = anndata.read_h5ad(locate(data, "kang_ifnb_counts.h5ad"))
    counts = sparse.csr_array(cells.X)
    depth = counts.sum(1)
    return counts, np.log1p(counts.toarray() / depth[:, None] * 1e4), cells.obs


def main() -> None:
    arguments = parser(__doc__, seeds=3).parse_args()
    (counts, logs, obs), results = load(arguments.data), Results(arguments.out, "cells")
    side = {"covariates": obs[["group_id"]]}
    for seed in range(arguments.seeds):
        for method, table, given, options in (
            ("counts", counts, {}, {"likelihood": "counts"}),
            ("logs, linear covariate", logs, side, {}),
            ("logs, kernel covariate", logs, side, {"covariate_effect": "kernel"}),
        ):
            lvm = fit(table, seed, given, **options)
            depth = spearmanr(lvm.outlier_scores(table, **given)[0], counts.sum(1)).statistic
            found = shares(lvm.embedding_, obs) | {"outlier scores against depth": depth}
            results.add({"method": method, "seed": seed} | found)
        if find_spec("harmonypy"):
            principal = PCA(10, random_state=seed).fit_transform(logs)
            done = __import__("harmonypy").run_harmony(
                principal, obs, "group_id", verbose=False, random_state=seed
            )
            points = done.Z_corr if len(done.Z_corr) == len(obs) else done.Z_corr.T
            results.add({"method": "Harmony", "seed": seed} | shares(points, obs))
    results.summarise("method")


if __name__ == "__main__":
    main()
