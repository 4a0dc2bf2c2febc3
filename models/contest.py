"""The default fit against simple models, by held-out density, error on hidden cells and coverage.

Columns are standardised, a fifth of the rows is held out, and a fifth of their cells is hidden.
The rivals choose their sizes on the training rows alone.
"""

import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import Results, fit, locate, oil, parser, qpcr
from shapes import SHAPES
from sklearn.covariance import LedoitWolf
from sklearn.decomposition import FactorAnalysis
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV

REAL = {
    "oil flow": lambda data: oil(data)[0],
    "qPCR": lambda data: qpcr(data)[0],
    "CMU 35": lambda data: _read(data, "cmu35_train.csv", "trial", "frame")[::2],
    "yeast": lambda data: _read(data, "spellman_yeast.csv", "orf"),
    "mfeat zer": lambda data: np.load(locate(data, "mfeat.npz"))["zer"].astype(float),
    "ionosphere": lambda data: _read(data, "ionosphere.csv", "label"),
}


def _read(data: Path, name: str, *labels: str) -> np.ndarray:
    """The complete rows."""
    return pd.read_csv(locate(data, name)).drop(columns=list(labels)).dropna().to_numpy(float)


def split(name: str, data: Path, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The training rows, the test rows, and those with gaps."""
    generator = np.random.default_rng(seed)
    table = REAL[name](data) if name in REAL else SHAPES[name](generator)
    train, test = np.split(generator.permutation(table[:, table.std(0) > 0]), [len(table) * 4 // 5])
    train, test = ((part - train.mean(0)) / train.std(0) for part in (train, test))
    return train, test, np.where(generator.random(test.shape) < 0.2, np.nan, test)


def error(filled: np.ndarray, test: np.ndarray, holed: np.ndarray) -> float:
    return float(np.sqrt(np.mean((filled - test)[np.isnan(holed)] ** 2)))


def conditional_means(gaussian: LedoitWolf, holed: np.ndarray) -> np.ndarray:
    filled, covariance = holed - gaussian.location_, gaussian.covariance_
    for row, gaps in zip(filled, np.isnan(holed), strict=True):
        weights = np.linalg.solve(covariance[~gaps][:, ~gaps], row[~gaps])
        row[gaps] = covariance[gaps][:, ~gaps] @ weights
    return filled + gaussian.location_


def rivals(train: np.ndarray, test: np.ndarray, holed: np.ndarray, seed: int) -> dict[str, object]:
    most, gaussian = min(train.shape[1], len(train) // 2), LedoitWolf().fit(train)
    factors = {"n_components": [k for k in (1, 2, 3, 5, 10, 20, 40) if k < most]}
    mixtures = {
        "n_components": [1, 2, 4, 8, 16][: 1 + len(train) // 100],
        "reg_covar": [1e-4, 1e-2],
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        analysis = FactorAnalysis(max_iter=100, random_state=seed)
        densities = {
            "Gaussian": gaussian,
            "factor analysis": GridSearchCV(analysis, factors, cv=3).fit(train),
            "mixture": GridSearchCV(GaussianMixture(random_state=seed), mixtures, cv=3).fit(train),
        }
        nearest = 50 if train.shape[1] > 100 else None
        iterative = IterativeImputer(n_nearest_features=nearest, random_state=seed)
        fills = {
            "Gaussian": conditional_means(gaussian, holed),
            "k-NN": KNNImputer().fit(train).transform(holed),
            "IterativeImputer": iterative.fit(train).transform(holed),
        }
    scores = {name: model.score(test) for name, model in densities.items()}
    errors = {name: error(filled, test, holed) for name, filled in fills.items()}
    best, least = max(scores, key=scores.get), min(errors, key=errors.get)
    return {"score": scores[best], "by": best, "error": errors[least], "imputer": least}


def ours(train, test, holed, seed: int, rival: dict, **options: object) -> dict[str, object]:
    start = time.process_time()
    lvm = fit(train, seed, **options)
    seconds, (mean, std) = time.process_time() - start, lvm.impute(holed, return_std=True)
    return {
        "nats a row ahead": lvm.score(test) - rival["score"],
        "of": rival["by"],
        "error ratio": error(mean, test, holed) / rival["error"],
        "to": rival["imputer"],
        "coverage": (np.abs(mean - test) < 1.96 * std)[np.isnan(holed)].mean(),
        "noise": lvm.noise_,
        "axes": lvm.n_active_dims_,
        "q": lvm.q_,
        "CPU seconds": seconds,
    }


def main() -> None:
    options = parser(__doc__, seeds=3)
    options.add_argument("--real", action="store_true", help="leave out the simulated tables")
    arguments = options.parse_args()
    results = Results(arguments.out, "contest")
    for name in REAL if arguments.real else [*REAL, *SHAPES]:
        for seed in range(arguments.seeds):
            parts = (*split(name, arguments.data, seed), seed)
            results.add({"table": name, "seed": seed} | ours(*parts, rivals(*parts)))
    results.summarise("table")


if __name__ == "__main__":
    main()
