"""Factors beside varimax, promax and ICA, with a sweep over the q of the rotation."""

import time
import warnings
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
from common import Results, fit, locate, parser
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata, zscore
from sklearn.decomposition import FactorAnalysis, FastICA

from pyro_qep import Factors

REVERSED = ["A1", "C4", "C5", "E1", "E2", "O2", "O5"]
SHAPES = 0.5, 1.0, 1.5, 2.0
Table = tuple[np.ndarray, np.ndarray]  # cells, and the true factors


def survey(data: Path) -> Table:
    items = pd.read_csv(locate(data, "bfi.csv")).drop(columns=["id", "gender"])
    keyed = items.assign(**{name: 7 - items[name] for name in REVERSED})
    sums = [keyed.filter(regex=f"^{trait}").mean(axis=1) for trait in "ACENO"]
    return items.to_numpy(), np.column_stack(sums)


def meats(data: Path) -> Table:
    frame = pd.read_csv(locate(data, "tecator.csv"))
    return frame.filter(like="x_").to_numpy(), frame[["fat"]].to_numpy()


def simulated(count: int, seed: int, waves: bool = False) -> Table:
    """Six columns a factor, of which a quarter read a second one. Pairs of factors correlate.

    Three shapes in seven rise and fall. With ``waves`` all do, and more than once.
    """
    generator = np.random.default_rng([seed, count])
    pairs = np.arange(count) // 2
    covariance = 0.4 * (pairs[:, None] == pairs) + 0.6 * np.eye(count)
    truth = generator.multivariate_normal(np.zeros(count), covariance, 400)

    def bent(x: np.ndarray) -> np.ndarray:
        phase = generator.uniform(0, 2 * np.pi)
        if waves:
            return zscore(np.sin(generator.uniform(1, 2) * x + phase))
        x = x * generator.uniform(0.7, 1.4) + generator.normal(0, 0.5)
        monotone = [x, np.tanh(x), np.logaddexp(0, 2 * x), np.exp(x / 2)]
        shapes = [*monotone, np.sin(x + phase), x**2, np.exp(-(x**2) / 2)]
        return zscore(shapes[generator.integers(len(shapes))]) * generator.choice([-1, 1])

    columns = []
    for own in np.tile(range(count), 6):
        column = bent(truth[:, own])
        if generator.random() < 0.25:
            other = (own + generator.integers(1, count)) % count
            column += generator.uniform(0.4, 1) * bent(truth[:, other])
        columns.append(zscore(column) + 0.2 * generator.normal(size=len(truth)))
    return np.column_stack(columns), truth


def spectra(seed: int) -> Table:
    """Three correlated substances with two bands each, under scatter and a sloping baseline."""
    generator = np.random.default_rng(seed)
    truth = generator.multivariate_normal(np.zeros(3), 0.3 + 0.7 * np.eye(3), 250)
    channels = np.linspace(0, 1, 80)
    centres = generator.uniform(0.05, 0.95, (2, 3, 1))
    widths = generator.uniform(0.03, 0.1, (2, 3, 1))
    bands = np.exp(-(((channels - centres) / widths) ** 2) / 2).sum(0)
    scatter, level, slope = generator.normal(size=(3, 250, 1))
    table = np.exp(0.3 * truth + 0.05 * scatter) @ bands + level + 0.3 * slope * (channels - 0.5)
    return table + 0.005 * generator.normal(size=table.shape), truth


def dense(seed: int) -> Table:
    """Every column reads all three factors, so nothing tells them from their mixtures."""
    generator = np.random.default_rng(seed)
    truth = generator.normal(size=(400, 3))
    return truth @ generator.normal(size=(3, 20)) + 0.5 * generator.normal(size=(400, 20)), truth


def matched(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The absolute rank correlation of each true factor with one of its own; 0 if none is left."""
    alike = np.abs(zscore(rankdata(truth, axis=0)).T @ zscore(rankdata(scores, axis=0)))
    rows, columns = linear_sum_assignment(alike, maximize=True)
    found = np.zeros(len(alike))
    found[rows] = alike[rows, columns] / len(truth)
    return found


def peers(table: np.ndarray, count: int, seed: int) -> dict[str, np.ndarray]:
    """Promax has the usual power of 4. A gap gets its column's mean."""
    cells = np.nan_to_num(zscore(table, nan_policy="omit"))
    analysis = FactorAnalysis(count, rotation="varimax", random_state=seed)
    scores = analysis.fit_transform(cells)
    loadings = analysis.components_.T
    turn = np.linalg.lstsq(loadings, loadings * np.abs(loadings) ** 3)[0]
    return {
        "varimax": scores,
        "promax": scores @ np.linalg.inv(turn).T,
        "ICA": FastICA(count, random_state=seed).fit_transform(cells),
    }


def judged(table: np.ndarray, truth: np.ndarray, seed: int, count: int) -> tuple[dict, Factors]:
    """The peers are told the ``count`` of factors, and we are not."""
    start = time.process_time()
    lvm = fit(table, seed)
    fitted = time.process_time()
    found = lvm.factors()
    turned = time.process_time()
    firm = (found.summary["verdict"] == "firm").sum()
    ended = time.process_time()
    methods = {"embedding": lvm.embedding_[:, : len(found.shares)]} | peers(table, count, seed)
    methods |= {f"q = {q:g}": Factors(lvm._fit, q=q).scores for q in SHAPES}
    methods["orthogonal"] = lvm.factors("orthogonal").scores
    run = {name: matched(truth, scores).mean() for name, scores in methods.items()}
    run |= {"rotated": found.firmness.count(), "firm": firm, "p": found.structure_p_value}
    run["time"] = (turned - fitted) / (fitted - start)
    run["with firmness"] = (ended - fitted) / (fitted - start)
    return run, found


def between_seeds(runs: list[Factors]) -> dict[str, float]:
    """Over pairs of seeds, how well one finds the other's rotated factors, and all of them."""
    rotated = []
    every = []
    for one, other in permutations(runs, 2):
        rotated.append(matched(one.scores.loc[:, one.firmness.notna()], other.scores).mean())
        if len(one.shares) <= len(other.shares):
            every.append(matched(one.scores, other.scores).mean())
    return {"rotated": np.mean(rotated), "least": min(rotated), "with minor": np.mean(every)}


def refitted(table: np.ndarray, found: Factors, seeds: int) -> np.ndarray:
    """What firmness stands in for: each factor's agreement with fits to half of the rows."""
    scores = found.scores.loc[:, found.firmness.notna()].to_numpy()
    alike = []
    for seed in range(seeds):
        half = np.random.default_rng(seed).permutation(len(table))[::2]
        alike.append(matched(scores[half], fit(table[half], seed).factors().scores))
    return np.mean(alike, 0)


def mice(data: Path, seed: int) -> tuple[dict, Factors]:
    frame = pd.read_csv(locate(data, "nutrimouse.csv"), index_col="mouse")
    metadata = frame[["genotype", "diet"]]
    views = {"genes": range(120), "lipids": range(120, 141)}
    found = fit(frame.drop(columns=list(metadata)), seed, views=views).factors()
    run = {}
    for name, line in found.relate(metadata).groupby("column").first().iterrows():
        run |= {name: line["factor"], f"{name}: effect": line["effect"]}
        run[f"{name}: p"] = line["p_value"]
        run[f"{name}: of lipids"] = found.view_shares.loc["lipids", line["factor"]]
    return run, found


def main() -> None:
    arguments = parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    seeds = range(arguments.seeds)
    results, steadiness, diets = (
        Results(arguments.out, f"factors{part}") for part in ("", "_seeds", "_mice")
    )
    for name, (table, truth) in {
        "bfi": survey(arguments.data),
        "tecator": meats(arguments.data),
    }.items():
        runs = [judged(table, truth, seed, 5) for seed in seeds]
        for seed, (run, _) in enumerate(runs):
            results.add({"table": name, "seed": seed} | run)
        first = runs[0][1]
        checks = {
            "firmness": first.firmness.dropna(),
            "refitted": refitted(table, first, len(runs)),
        }
        checks = {key: " ".join(f"{value:.2f}" for value in own) for key, own in checks.items()}
        steadiness.add({"table": name} | between_seeds([found for _, found in runs]) | checks)
    for seed in seeds:
        tables = {f"{count} factors": simulated(count, seed) for count in range(2, 6)}
        tables |= {
            "waves": simulated(2, seed, True),
            "spectra": spectra(seed),
            "dense": dense(seed),
        }
        for name, (table, truth) in tables.items():
            count = 5 if name == "spectra" else truth.shape[1]
            results.add({"table": name, "seed": seed} | judged(table, truth, seed, count)[0])
    runs = [fit(simulated(4, 0)[0], seed).factors() for seed in seeds]
    steadiness.add({"table": "4 factors"} | between_seeds(runs))
    runs = [mice(arguments.data, seed) for seed in seeds]
    for seed, (run, _) in enumerate(runs):
        diets.add({"table": "nutrimouse", "seed": seed} | run)
    steadiness.add({"table": "nutrimouse"} | between_seeds([found for _, found in runs]))
    for each in (results, steadiness, diets):
        each.summarise("table")


if __name__ == "__main__":
    main()
