"""What the studies share: arguments, data files, measures and tables."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import (
    adjusted_rand_score,
    log_loss,
    normalized_mutual_info_score,
    roc_auc_score,
)
from sklearn.neighbors import NearestNeighbors

from pyro_qep import QEPLVM
from pyro_qep.inference.start import layouts


def parser(doc: str | None, seeds: int = 5, data: bool = True) -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(description=doc)
    if data:
        shown = "the folder of data files, or a file in it"
        found.add_argument("data", type=Path, nargs="?", default=Path("data"), help=shown)
    found.add_argument("--seeds", type=int, default=seeds, help="seeds 0 to this less one")
    found.add_argument("--out", type=Path, default=Path("results"))
    return found


def locate(data: Path, name: str) -> Path:
    path = (data.parent if data.is_file() else data) / name
    if not path.is_file():
        raise SystemExit(f"There is no {path}. docs/studies.md says where to get it.")
    return path


def oil(data: Path, part: str = "train") -> tuple[np.ndarray, np.ndarray]:
    frame = pd.read_csv(locate(data, f"oil_{part}.csv"))
    return frame.drop(columns="label").to_numpy(), frame["label"].to_numpy()


def qpcr(data: Path) -> tuple[np.ndarray, np.ndarray]:
    frame = pd.read_csv(locate(data, "guo_qpcr.csv"), index_col=0)
    return frame.to_numpy(), frame.index.to_numpy(str)


def mocap(data: Path, part: str = "train") -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """The channels of CMU subject 35, and the frames' times and sequences."""
    frame = pd.read_csv(locate(data, f"cmu35_{part}.csv"))
    return frame, {"time": frame.pop("frame"), "sequence": frame.pop("trial")}


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def f1(found: np.ndarray, true: np.ndarray, margin: int) -> float:
    """Each true place is matched with at most one found place, within ``margin`` rows."""
    left = set(found)
    for place in true:
        left -= set(sorted(p for p in left if abs(p - place) <= margin)[:1])
    return 2 * (len(found) - len(left)) / max(len(found) + len(true), 1)


def mnist(data: Path, part: str = "train") -> tuple[np.ndarray, np.ndarray]:
    with np.load(locate(data, "mnist.npz")) as file:
        return file[f"x_{part}"].reshape(-1, 784) / np.float32(255), file[f"y_{part}"]


def fit(table: np.ndarray, seed: int, side: dict | None = None, **options: object) -> QEPLVM:
    """A quiet fit. The studies report active axes themselves, so the warnings add nothing."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return QEPLVM(random_state=seed, verbose=False, **options).fit(table, **side or {})


def start_alone(name: str, table: np.ndarray, n_axes: int, seed: int = 0) -> np.ndarray:
    """The coordinates that a fit starts from; of Isomap's two forms, the one with fewer axes."""
    table = table.astype(float)
    few = layouts.unrolled(table, n_axes, seed) if name == "isomap" else None
    return layouts.candidate(name, table, n_axes, seed) if few is None else few


def neighbours(points: np.ndarray) -> np.ndarray:
    """Each point's nearest other point."""
    return NearestNeighbors(n_neighbors=1).fit(points).kneighbors(return_distance=False)[:, 0]


def neighbour_errors(points: np.ndarray, labels: np.ndarray) -> int:
    return int((labels[neighbours(points)] != labels).sum())


def classification(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """The paper's measures, for labels 0, 1, ..."""
    guess = probabilities.argmax(1)
    return {
        "accuracy": float((guess == labels).mean()),
        "AUC": roc_auc_score(labels, probabilities, multi_class="ovr"),
        "ARI": adjusted_rand_score(labels, guess),
        "NMI": normalized_mutual_info_score(labels, guess),
        "log loss": log_loss(labels, probabilities),
    }


def _spread(values: pd.Series) -> str:
    values = values.dropna()
    if values.empty or values.dtype.kind not in "fiu":
        return ", ".join(dict.fromkeys(map(str, values)))
    low, middle, high = (f"{value:.4g}" for value in values.quantile([0, 0.5, 1]))
    return middle if low == high else f"{middle} ({low} to {high})"


class Results:
    """Every run goes to ``NAME.csv`` as it ends; ``summarise`` writes ``NAME.md``."""

    def __init__(self, out: Path, name: str) -> None:
        out.mkdir(parents=True, exist_ok=True)
        self.path, self.runs = out / name, []

    def add(self, run: dict[str, object]) -> None:
        self.runs.append(run)
        shown = (f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in run.items())
        print(", ".join(shown), flush=True)
        pd.DataFrame(self.runs).to_csv(self.path.with_suffix(".csv"), index=False)

    def summarise(self, *by: str) -> pd.DataFrame:
        """Print the median and range over the seeds, and return all runs."""
        runs = pd.DataFrame(self.runs)
        groups = runs.drop(columns="seed", errors="ignore").groupby(list(by), sort=False)
        table = groups.agg(_spread).reset_index()
        lines = [list(table.columns), ["---"] * table.shape[1], *table.astype(str).to_numpy()]
        text = "".join("| " + " | ".join(line) + " |\n" for line in lines)
        self.path.with_suffix(".md").write_text(text)
        print("\n" + text, flush=True)
        return runs
