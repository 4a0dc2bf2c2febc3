"""Do the embedding's intervals hold known latents? Tables are drawn from a Gaussian GP-LVM.

The truth is known only up to a linear map, so it is regressed on the active axes first.
"""

import numpy as np
from common import Results, fit, parser, rms
from scipy.spatial.distance import cdist

#: rows, columns, axes and the noise's deviation
CASES = (50, 10, 1, 0.3), (100, 20, 2, 0.3), (300, 20, 2, 0.5), (300, 40, 3, 0.2)
LENGTHSCALE = 1.5


def simulate(n_rows: int, n_columns: int, n_axes: int, noise: float, seed: int) -> tuple:
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(n_rows, n_axes))
    gram = np.exp(-cdist(X, X, "sqeuclidean") / (2 * LENGTHSCALE**2)) + noise**2 * np.eye(n_rows)
    return np.linalg.cholesky(gram) @ generator.normal(size=(n_rows, n_columns)), X


def main() -> None:
    arguments = parser(__doc__, seeds=5, data=False).parse_args()
    results = Results(arguments.out, "spreads")
    for case, seed in ((case, seed) for case in CASES for seed in range(arguments.seeds)):
        table, truth = simulate(*case, seed)
        lvm = fit(table, seed)
        active = slice(lvm.n_active_dims_)
        mean, std = lvm.embedding_[:, active], lvm.embedding_std_[:, active]
        design = np.c_[mean, np.ones(len(mean))]
        slopes = np.linalg.lstsq(design, truth)[0]
        errors = (design @ slopes - truth) / np.sqrt(std**2 @ slopes[:-1] ** 2)
        found = {"active axes": lvm.n_active_dims_, "error in spreads": rms(errors)}
        found["coverage"] = (np.abs(errors) < 1.96).mean()
        results.add({"table": "{} by {}, {} axes, noise {}".format(*case), "seed": seed} | found)
    results.summarise("table")


if __name__ == "__main__":
    main()
