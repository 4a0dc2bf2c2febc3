"""Filling gaps: Frey faces and CMU 35 by the published protocols, and yeast beside scikit-learn."""

import numpy as np
import pandas as pd
from common import Results, fit, locate, mocap, parser
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer


def errors(
    truth: np.ndarray, hidden: np.ndarray, mean: np.ndarray, std: np.ndarray | None = None
) -> dict[str, float]:
    error = np.abs(mean - truth)[hidden]
    found = {"mean absolute error": error.mean(), "RMS error": np.sqrt(np.mean(error**2))}
    return found if std is None else found | {"95% coverage": (error < 1.96 * std[hidden]).mean()}


def frey(faces: np.ndarray, seed: int) -> dict[str, dict]:
    """Train on 1,000 images with Q = 30, and hide half the pixels of the other 965."""
    generator = np.random.default_rng(seed)
    train, test = np.split(generator.permutation(faces), [1000])
    halves = np.broadcast_to(np.arange(test.shape[1]) % 2 == 0, test.shape)
    hidden = generator.permuted(halves, axis=1)
    lvm = fit(train, seed, n_components=30)
    filled = lvm.impute(np.where(hidden, np.nan, test), return_std=True)
    return {"QEPLVM, Q=30": errors(test, hidden, *filled)}


def yeast(genes: np.ndarray, seed: int) -> dict[str, dict]:
    """Hide a further tenth of the observed cells."""
    hidden = (np.random.default_rng(seed).random(genes.shape) < 0.1) & ~np.isnan(genes)
    table = np.where(hidden, np.nan, genes)
    found = {"QEPLVM": errors(genes, hidden, *fit(table, seed).impute(table, return_std=True))}
    for imputer in (KNNImputer(), IterativeImputer(random_state=seed)):
        found[type(imputer).__name__] = errors(genes, hidden, imputer.fit_transform(table))
    return found


def limbs(trials: tuple[pd.DataFrame, pd.DataFrame], seed: int) -> dict[str, dict]:
    """Hide the leg or the upper body from the test trial's 63rd frame on. Errors are in degrees."""
    (train, test), found = trials, {}
    lvm = fit(train, seed)
    for name, first, last in (("leg", "rfemur_rx", "rtoes_rx"), ("body", "thorax_rx", "rthumb_rz")):
        holed = test.copy()
        holed.loc[62:, first:last] = np.nan
        parts = (
            np.degrees(part.to_numpy()) for part in (test, *lvm.impute(holed, return_std=True))
        )
        found[f"QEPLVM, {name}"] = errors(next(parts), holed.isna().to_numpy(), *parts)
    return found


def main() -> None:
    arguments = parser(__doc__, seeds=3).parse_args()
    faces = np.load(locate(arguments.data, "frey_faces.npz"))["images"].reshape(1965, -1)
    genes = pd.read_csv(locate(arguments.data, "spellman_yeast.csv"), index_col="orf").to_numpy()
    results = Results(arguments.out, "imputation")
    trials = mocap(arguments.data)[0], mocap(arguments.data, "test")[0]
    studies = (
        ("CMU 35", limbs, trials),
        ("Frey", frey, faces.astype(float)),
        ("yeast", yeast, genes),
    )
    for seed in range(arguments.seeds):
        for name, study, table in studies:
            for method, figures in study(table, seed).items():
                results.add({"data": name, "method": method, "seed": seed} | figures)
    results.summarise("data", "method")


if __name__ == "__main__":
    main()
