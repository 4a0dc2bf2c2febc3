"""Simulated analyses after imputation: a pooled slope, and a mean under a detection limit."""

from unittest.mock import patch

import numpy as np
from common import Results, fit, parser
from scipy.special import expit

from pyro_qep import pool
from pyro_qep.jobs.gaps import bank

ROWS, DRAWS = 100, 10
SMALL = {"n_components": 2, "n_inducing": 12, "init": "pca", "max_iter": 100}


def slope(seed: int, curved: bool, options: dict) -> dict[str, float]:
    """y = x + z / 2 + noise, plus x^2 / 2 if curved. 30% of y is missing, more where x is high."""
    generator = np.random.default_rng(seed)
    x, z, noise = generator.normal(size=(3, ROWS))
    y = x + z / 2 + curved * x**2 / 2 + noise
    holed = np.c_[x, z, np.where(generator.random(ROWS) < expit(x - 1), np.nan, y)]
    design = np.column_stack([x, z, np.ones(ROWS)] + [x**2] * curved)
    inverse, freedom = np.linalg.inv(design.T @ design), ROWS - design.shape[1]
    tables = fit(holed, seed, **options).sample_imputations(holed, DRAWS, seed)
    fits = [np.linalg.lstsq(design, table[:, 2])[:2] for table in tables]
    variances = [squares[0] / freedom * inverse[0, 0] for _, squares in fits]
    found = pool([slopes[0] for slopes, _ in fits], variances, df=freedom).iloc[0]
    covered = float(found["lower"] < 1 < found["upper"])
    return {"error": found["estimate"] - 1, "std error": found["std_error"], "covered": covered}


def limit(seed: int, skewed: bool, options: dict) -> dict[str, float]:
    """Four correlated columns, with the lowest 30% of the first censored. Errors are in its SDs."""
    generator = np.random.default_rng(seed)
    normal = 0.8 * generator.normal(size=(ROWS, 1)) + 0.6 * generator.normal(size=(ROWS, 4))
    table = np.exp(0.7 * normal) if skewed else 5 + normal
    values, censored = table[:, 0], np.zeros(table.shape, int)
    least = np.quantile(values, 0.3)
    censored[values < least, 0] = -1
    given = np.where(censored, least, table)
    filled = fit(given, seed, {"censored": censored}, **options).impute(given, censored=censored)
    guesses = {"error": filled[:, 0], "half the limit": np.where(values < least, least / 2, values)}
    return {name: (guess - values).mean() / values.std() for name, guess in guesses.items()}


CASES = {
    "linear": (slope, False),
    "curved": (slope, True),
    "normal": (limit, False),
    "log-normal": (limit, True),
}


def main() -> None:
    options = parser(__doc__, seeds=200, data=False)
    options.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES)
    options.add_argument("--small", action="store_true", help=f"fit with {SMALL}")
    options.add_argument("--no-trend", action="store_true", help="draw without the trend")
    arguments = options.parse_args()
    if arguments.no_trend:
        patch.object(bank, "_shift", lambda error, *_: 0 * error).start()
    results = Results(arguments.out, "gaps_pooled")
    for seed in range(arguments.seeds):
        for name in arguments.cases:
            study, variant = CASES[name]
            found = study(seed, variant, SMALL if arguments.small else {})
            results.add({"case": name, "seed": seed} | found)
    print(results.summarise("case").drop(columns="seed").groupby("case").agg(["mean", "std"]))


if __name__ == "__main__":
    main()
