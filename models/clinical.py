"""The Mayo Clinic table with a fifth of its cells hidden, beside regressions for each column."""

import warnings

import numpy as np
import pandas as pd
from common import Results, fit, locate, parser, rms
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LogisticRegression

LABORATORY = ["bili", "chol", "albumin", "copper", "alk.phos", "ast", "trig", "platelet", "protime"]


def log_loss(chances: dict[str, pd.DataFrame], truth: pd.DataFrame, hidden: pd.DataFrame) -> float:
    found = [
        own.loc[row].get(truth.at[row, name], 1e-6)
        for name, own in chances.items()
        for row in truth.index[hidden[name]]
    ]
    return float(-np.log(found).mean())


def contest(table: pd.DataFrame, seed: int) -> dict[str, dict[str, float]]:
    hidden = table.notna() & (np.random.default_rng(seed).random(table.shape) < 0.2)
    holed = table.mask(hidden)
    lvm = fit(holed, seed, likelihood="auto")
    ours = lvm.impute_proba(holed)
    numbers = holed.assign(sex=holed["sex"].map({"f": 0, "m": 1})).astype(float)
    centre, spread = numbers.mean(), numbers.std()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        filled = IterativeImputer(random_state=seed).fit_transform((numbers - centre) / spread)
        filled, theirs = pd.DataFrame(filled, columns=table.columns), {}
        for name in ours:  # The other columns are filled in without this one.
            others = ((numbers - centre) / spread).drop(columns=name)
            others, seen = (
                IterativeImputer(random_state=seed).fit_transform(others),
                holed[name].notna(),
            )
            levels, codes = np.unique(holed[name][seen], return_inverse=True)
            regression = LogisticRegression(max_iter=1000).fit(others[seen], codes)
            theirs[name] = pd.DataFrame(regression.predict_proba(others), columns=levels)
    continuous = [name for name in table if name not in ours]

    def error(values: pd.DataFrame) -> float:
        misses = (values[continuous] - table[continuous]) / spread[continuous]
        return rms(misses.to_numpy(float)[hidden[continuous]])

    return {
        "QEPLVM": {"log loss": log_loss(ours, table, hidden), "error": error(lvm.impute(holed))},
        "regressions": {
            "log loss": log_loss(theirs, table, hidden),
            "error": error(filled * spread + centre),
        },
    }


def load(data) -> pd.DataFrame:
    table = pd.read_csv(locate(data, "pbc.csv"), index_col="id").reset_index(drop=True)
    return table.assign(**np.log(table[LABORATORY]))


def main() -> None:
    arguments = parser(__doc__, seeds=3).parse_args()
    results = Results(arguments.out, "clinical")
    for seed in range(arguments.seeds):
        for method, found in contest(load(arguments.data), seed).items():
            results.add({"method": method, "seed": seed} | found)
    results.summarise("method")


if __name__ == "__main__":
    main()
