"""The outlier detector beside five rivals, on the tables in the folder ``outliers``."""

import warnings

import numpy as np
from common import Results, locate, parser
from pyod.models.ecod import ECOD
from scipy.stats import betabinom
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.preprocessing import StandardScaler

from pyro_qep import QEPOutlierDetector

SETS = (
    "annthyroid breastw cardio cardiotocography fault glass ionosphere letter mammography "
    "pageblocks pima satimage-2 stamps vowels waveform wilt"
)
MOST_NORMAL, MOST_UNLABELLED, MOST_TESTED = 500, 1000, 4000
UNLABELLED_SEEDS = 3


def rivals(train: np.ndarray, test: np.ndarray | None, seed: int) -> dict[str, np.ndarray]:
    """How odd each row of ``test`` is or, without one, each training row."""
    scaler = StandardScaler().fit(train)
    train, new = scaler.transform(train), None if test is None else scaler.transform(test)
    rows = train if new is None else new
    lof, ecod = LocalOutlierFactor(novelty=True).fit(train), ECOD().fit(train)
    mixtures = [GaussianMixture(size, random_state=seed).fit(train) for size in (1, 2, 4, 8)]
    return {
        "k-NN": NearestNeighbors(n_neighbors=5).fit(train).kneighbors(new)[0][:, -1],
        "LOF": -(lof.negative_outlier_factor_ if new is None else lof.score_samples(new)),
        "isolation forest": -IsolationForest(random_state=seed).fit(train).score_samples(rows),
        "Gaussian mixture": -min(mixtures, key=lambda one: one.bic(train)).score_samples(rows),
        "ECOD": ecod.decision_scores_ if new is None else ecod.decision_function(new),
    }


def false_alarms(p_values: np.ndarray, n_train: int) -> dict[str, float]:
    """The rates, and how rare such a count is under an exact threshold, on either side."""
    found = {}
    for rate in (0.01, 0.05):
        count, rank = (p_values <= rate).sum(), int(rate * (n_train + 1))
        law = betabinom(len(p_values), rank, n_train + 1 - rank)
        found[f"at {rate:.0%}"] = count / len(p_values)
        found[f"chance at {rate:.0%}"] = min(2 * law.cdf(count), 2 * law.sf(count - 1), 1.0)
    return found


def main() -> None:
    arguments = parser(__doc__, seeds=10).parse_args()
    areas, rates = Results(arguments.out, "alarm_areas"), Results(arguments.out, "alarm_rates")
    warnings.simplefilter("ignore")
    for seed in range(arguments.seeds):
        detector = QEPOutlierDetector(random_state=seed, verbose=False)
        for name in SETS.split():
            with np.load(locate(arguments.data, f"outliers/{name}.npz")) as file:
                order = np.random.default_rng(seed).permutation(len(file["y"]))
                X, y = file["X"][order].astype(float), file["y"][order]
            train = np.flatnonzero(y == 0)[: min((y == 0).sum() // 2, MOST_NORMAL)]
            test = np.random.default_rng(seed).permutation(np.delete(np.arange(len(y)), train))
            test, some, run = (
                test[:MOST_TESTED],
                slice(MOST_UNLABELLED),
                {"set": name, "seed": seed},
            )
            settings = [("all rows", some, None)] if seed < UNLABELLED_SEEDS else []
            for setting, fitted, scored in (*settings, ("normal rows", train, test)):
                rows = fitted if scored is None else scored
                detector.fit(X[fitted])
                own = scored is None
                scores = {
                    "ours": -(detector.training_scores_ if own else detector.score_samples(X[rows]))
                }
                scores |= rivals(X[fitted], None if scored is None else X[scored], seed)
                found = {method: roc_auc_score(y[rows], odd) for method, odd in scores.items()}
                areas.add({"fitted to": setting} | run | found)
            rates.add(run | false_alarms(detector.p_values(X[test[y[test] == 0]]), len(train)))
    rates.summarise("set")
    runs = areas.summarise("fitted to", "set").drop(columns="set")
    print(runs.groupby(["fitted to", "seed"]).mean().round(3).to_string())


if __name__ == "__main__":
    main()
