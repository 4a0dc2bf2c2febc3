"""False alarms, faults found and blame on the Tennessee Eastman process, beside linear monitors.

It reads d00.dat, and d00_te.dat to d21_te.dat, from the folder that it is given.
"""

from collections.abc import Callable

import numpy as np
from common import Results, locate, parser
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from pyro_qep import QEPOutlierDetector
from pyro_qep.jobs.alarms import Threshold
from pyro_qep.jobs.alarms.dealing import FOLDS

RATE, FAULT_STARTS, SHIFT = 0.01, 160, 4
Statistic = Callable[[np.ndarray, np.ndarray], np.ndarray]


def q_statistic(components: float) -> Statistic:
    def squares(train: np.ndarray, rows: np.ndarray) -> np.ndarray:
        pca = PCA(components, svd_solver="full").fit(train)
        return np.square(rows - pca.inverse_transform(pca.transform(rows))).sum(1)

    return squares


def mahalanobis(train: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.square(PCA(whiten=True, svd_solver="full").fit(train).transform(rows)).sum(1)


def flags(statistic: Statistic, train: np.ndarray, rows: np.ndarray, worth: float) -> np.ndarray:
    """Calibrated as the detector is, for a series ``worth`` so many independent rows."""
    fold = np.arange(len(train)) * FOLDS // len(train)
    held_out = []
    new = []
    for k in range(FOLDS):
        scaled = StandardScaler().fit(train[fold != k]).transform
        held_out.extend(statistic(scaled(train[fold != k]), scaled(train[fold == k])))
        new.append(statistic(scaled(train[fold != k]), scaled(rows)))
    usual = np.median(held_out)
    return usual - np.mean(new, 0) < Threshold.of(usual - np.array(held_out), worth).offset(RATE)


def main() -> None:
    arguments = parser(__doc__, seeds=10).parse_args()
    results, train = (
        Results(arguments.out, "plant"),
        np.loadtxt(locate(arguments.data, "d00.dat")).T,
    )
    normal, *faults = (np.loadtxt(locate(arguments.data, f"d{i:02}_te.dat")) for i in range(22))
    rows = np.concatenate([normal, *(fault[FAULT_STARTS:] for fault in faults)])
    rivals = {"PCA's Q, 90% of the variance": q_statistic(0.9), "PCA's Q, 11 axes": q_statistic(11)}
    rivals["Gaussian"] = mahalanobis
    precision = np.linalg.inv(np.cov(train.T))
    for seed in range(arguments.seeds):
        detector = QEPOutlierDetector(RATE, random_state=seed, verbose=False).fit(train)
        p_values = detector.p_values(rows)
        found = {n: flags(s, train, rows, detector.n_independent_) for n, s in rivals.items()}
        found |= {"ours": p_values <= RATE, "ours, asked for 0.2%": p_values <= 0.002}
        sensor = np.random.default_rng(seed).integers(train.shape[1], size=len(normal))
        shifted = normal + SHIFT * np.diag(train.std(0))[sensor]
        blame = {
            "ours": detector.explain(shifted).to_numpy(),
            "Gaussian": (shifted - train.mean(0)) @ precision / np.sqrt(precision.diagonal()),
        }
        for method, flagged in found.items():
            by_fault = flagged[len(normal) :].reshape(len(faults), -1).mean(1)
            right = np.abs(blame[method]).argmax(1) == sensor if method in blame else np.nan
            results.add(
                {"method": method, "seed": seed, "false alarms": flagged[: len(normal)].mean()}
                | {"faulty rows found": by_fault.mean(), "of fault 19": by_fault[18]}
                | {"top cell is the sensor": np.mean(right)}
            )
    results.summarise("method")


if __name__ == "__main__":
    main()
