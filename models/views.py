"""Predicting one view of the mfeat digits from two others, beside linear and kernel rivals."""

import numpy as np
from common import Results, fit, locate, parser, rms
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV

VIEWS = {"kar": range(64), "fou": range(64, 140), "zer": range(140, 187)}
KNOWN = 140
FITS = {
    "views": {"views": VIEWS},
    "views, linear kernel, as in MOFA": {
        "views": VIEWS,
        "kernel": "linear",
        "noise": "column",
        "q": 2,
    },
    "one table": {},
}


def split(data, seed: int) -> tuple[np.ndarray, np.ndarray]:
    file = np.load(locate(data, "mfeat.npz"))
    table = np.random.default_rng(seed).permutation(np.hstack([file[name] for name in VIEWS]))
    table = (table - table[:1000].mean(0, float)) / table[:1000].std(0, float)
    return table[:1000], table[1000:1400]


def ours(train: np.ndarray, test: np.ndarray, seed: int, **options: object) -> dict[str, float]:
    holed = np.where(np.arange(test.shape[1]) < KNOWN, test, np.nan)
    mean, std = fit(train, seed, n_components=15, **options).impute(holed, return_std=True)
    errors = (mean - test)[:, KNOWN:]
    return {"error": rms(errors), "coverage": (np.abs(errors) < 1.96 * std[:, KNOWN:]).mean()}


def main() -> None:
    arguments = parser(__doc__, seeds=3).parse_args()
    results, grid = Results(arguments.out, "views"), {"alpha": [0.03, 0.3], "gamma": [0.002, 0.005]}
    rivals = {
        "ridge regression": RidgeCV(np.geomspace(1, 1000, 7)),
        "kernel ridge regression": GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=3),
    }
    for seed in range(arguments.seeds):
        train, test = split(arguments.data, seed)
        for method, options in FITS.items():
            results.add({"method": method, "seed": seed} | ours(train, test, seed, **options))
        for method, rival in rivals.items():
            guess = rival.fit(train[:, :KNOWN], train[:, KNOWN:]).predict(test[:, :KNOWN])
            results.add({"method": method, "seed": seed, "error": rms(guess - test[:, KNOWN:])})
    results.summarise("method")


if __name__ == "__main__":
    main()
