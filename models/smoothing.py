"""``smooth`` beside total variation, wavelet shrinkage, non-local means and ``ruptures``.

Each peer has its setting tuned on the truth, and ours tunes nothing. It needs the packages in
benchmarks/requirements-rivals.txt.
"""

from collections.abc import Callable, Iterator

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pywt
import ruptures
from common import Results, f1, locate, parser, rms
from scipy.linalg import solveh_banded
from skimage import data as pictures
from skimage.restoration import denoise_nl_means, denoise_tv_chambolle, denoise_wavelet
from skimage.transform import resize

from pyro_qep import smooth

SIGNALS, N_POINTS = ("Blocks", "Bumps", "HeaviSine", "Piece-Regular", "Doppler"), 512
PICTURES, SIDE = ("shepp_logan_phantom", "camera", "coins"), 64


def cases() -> Iterator[tuple[str, np.ndarray, float, int]]:
    """Names, truths, the noise's standard deviation, and the order to smooth with."""
    time = np.linspace(0, 1, N_POINTS)
    shapes = {name: pywt.data.demo_signal(name, N_POINTS) for name in SIGNALS}
    shapes["sine"] = np.sin(4 * np.pi * time)
    shapes["kinks"] = np.interp(time, [0, 0.3, 0.5, 0.8, 1], [0, 2, 0, 1, -1])
    for name, shape in shapes.items():
        yield name, shape / shape.std(), 0.25, 1 + (name == "kinks")
    for name in PICTURES:
        yield name, resize(getattr(pictures, name)(), (SIDE, SIDE), anti_aliasing=True), 0.1, 1


def total_variation(noisy: np.ndarray, weight: float) -> np.ndarray:
    """Chambolle's method is far from converged on a long signal, so that is reweighted instead."""
    if noisy.ndim == 2:
        return denoise_tv_chambolle(noisy, weight, eps=1e-7, max_num_iter=400)
    steps = np.ones(len(noisy) - 1)
    for _ in range(150):
        pulls = np.r_[0, weight / (steps + 1e-6), 0]
        found = solveh_banded([1 + pulls[:-1] + pulls[1:], -pulls[1:]], noisy, lower=True)
        steps = abs(np.diff(found))
    return found


def breaks(values: np.ndarray, penalty: float) -> list[int]:
    return ruptures.KernelCPD("linear", min_size=1).fit_predict(values, pen=penalty)[:-1]


def segment_means(noisy: np.ndarray, penalty: float) -> np.ndarray:
    parts = np.split(noisy, breaks(noisy, penalty))
    return np.concatenate([np.full(len(part), part.mean()) for part in parts])


def peers(noisy: np.ndarray, truth: np.ndarray, noise: float) -> dict[str, np.ndarray]:
    def tuned(method: Callable[[float], np.ndarray], low: float, high: float) -> np.ndarray:
        return min(map(method, np.geomspace(low, high, 14)), key=lambda found: rms(found - truth))

    def shrunk(wavelet: str, mode: str) -> np.ndarray:
        return tuned(lambda s: denoise_wavelet(noisy, s * noise, wavelet, mode), 0.5, 3)

    def non_local(width: float) -> np.ndarray:
        return denoise_nl_means(noisy, 5, 6, width * noise, sigma=noise)

    shrunken = [shrunk(wavelet, mode) for wavelet in ("haar", "sym8") for mode in ("soft", "hard")]
    found = {
        "TV": tuned(lambda weight: total_variation(noisy, weight * noise), 0.3, 20 / noisy.ndim**3),
        "wavelets": min(shrunken, key=lambda found: rms(found - truth)),
    }
    if noisy.ndim == 2:
        return found | {"non-local means": tuned(non_local, 0.3, 2)}
    return found | {"ruptures": tuned(lambda size: segment_means(noisy, size * noise**2), 2, 30)}


def well_log(frame: pd.DataFrame, results: Results) -> None:
    """A change is where two or more of the five people marked one, within a row of each other."""
    values, votes = frame["response"].to_numpy(), np.flatnonzero(frame["votes"])
    groups = np.split(votes, np.flatnonzero(np.diff(votes) > 1) + 1)
    marked = np.array([group[0] for group in groups if frame["votes"][group].sum() > 1])
    scaled = values / (np.median(abs(np.diff(values))) / 0.954)  # In deviations of the noise.
    tried = [breaks(scaled, penalty) for penalty in np.geomspace(5, 1000, 30)]
    found = {
        "smooth": np.flatnonzero(smooth(values).jump_proba > 0.5),
        "ruptures, BIC": breaks(scaled, 2 * np.log(len(values))),
        "ruptures, tuned on the marks": max(tried, key=lambda places: f1(places, marked, 5)),
    }
    for name, places in found.items():
        results.add({"method": name, "found": len(places), "F1": f1(places, marked, 5)})
    print(f"{len(marked)} marked: {marked}; smooth found {found['smooth']}")


def awkward(generator: np.random.Generator) -> Iterator[tuple[str, np.ndarray, np.ndarray, dict]]:
    """Names, values, truths and options. Each has three jumps, but for the flat one and kinks."""
    steps = np.repeat([0, 2, -1, 1.0], 150)
    white = generator.normal(size=600)
    noisy = steps + 0.3 * white
    yield "each reading twice", np.repeat(noisy[::2], 2), steps, {}
    last_read = np.maximum.accumulate(np.arange(600) * (generator.random(600) < 0.2))
    yield "a fifth read, carried forward", noisy[last_read], steps, {}
    growing = np.geomspace(0.02, 2, 600) * white
    yield "flat, noise grows", growing, 0 * steps, {}
    yield "steps, noise grows", steps + growing, steps, {}
    rate = 50 * np.exp(steps / 2)
    counts = generator.poisson(rate * generator.gamma(5, 0.2, 600))
    yield "negative binomial counts", counts, rate, {"likelihood": "counts"}
    kinks = np.interp(np.arange(600), [0, 180, 300, 480, 599], [0, 2, 0, 1, -1])
    yield "kinks", kinks + 0.3 * white, kinks, {"order": 2}


def awkward_noise(results: Results, seeds: int) -> None:
    for seed in range(seeds):
        for name, values, truth, options in awkward(np.random.default_rng(seed)):
            fit = smooth(values, **options)
            inside = float(np.mean(abs(fit.mean - truth) < 1.96 * fit.std))
            found = {"error": rms(fit.mean - truth), "jumps": int(np.sum(fit.jump_proba > 0.5))}
            results.add({"case": name, "seed": seed, "coverage": inside} | found)
    print("Mean coverage:", results.summarise("case").groupby("case")["coverage"].mean(), sep="\n")


def picture(shown: dict[str, dict[str, np.ndarray]], well: np.ndarray) -> plt.Figure:
    layout = [["blocks"] * 3 + ["noisy", "q = 2"], ["well"] * 3 + ["TV", "ours"]]
    figure, axes = plt.subplot_mosaic(layout, figsize=(11, 4.8), layout="constrained")
    blocks, fit = shown["Blocks"], smooth(well)
    axes["blocks"].plot(blocks["noisy"], ".", color="0.7", markersize=3)
    axes["blocks"].plot(blocks["q = 2"], color="C1", linewidth=1, label="q = 2")
    axes["blocks"].plot(blocks["ours"], color="C0", label="q learned")
    axes["blocks"].legend(loc="upper right", frameon=False)
    axes["blocks"].set(title="Blocks, with noise", xticks=[], yticks=[])
    axes["well"].plot(well, ".", color="0.7", markersize=3)
    axes["well"].plot(fit.mean, color="C0")
    for place in np.flatnonzero(fit.jump_proba > 0.5):
        axes["well"].axvline(place - 0.5, color="C3", linewidth=0.6, linestyle=":")
    axes["well"].set(title="A well log; dotted where jump_proba > 0.5", xticks=[], yticks=[])
    titles = {
        "noisy": "noisy",
        "q = 2": "q = 2",
        "TV": "tuned total variation",
        "ours": "q learned",
    }
    for name, title in titles.items():
        axes[name].imshow(shown[PICTURES[0]][name], cmap="gray", vmin=0, vmax=0.7)
        axes[name].set(title=title, xticks=[], yticks=[])
    return figure


def main() -> None:
    arguments = parser(__doc__).parse_args()
    frame = pd.read_csv(locate(arguments.data, "well_log.csv"))
    results, shown = Results(arguments.out, "smoothing"), {}
    for name, truth, noise, order in cases():
        for seed in range(arguments.seeds if truth.ndim == 1 else min(arguments.seeds, 3)):
            noisy = truth + noise * np.random.default_rng(seed).normal(size=truth.shape)
            fit, gaussian = smooth(noisy, order=order), smooth(noisy, order=order, q=2)
            found = {"ours": fit.mean, "q = 2": gaussian.mean} | peers(noisy, truth, noise)
            errors = {method: rms(values - truth) for method, values in found.items()}
            ratios = {f"over {n}": errors["ours"] / errors[n] for n in ("TV", "q = 2")}
            inside = float(np.mean(abs(fit.mean - truth) < 1.96 * fit.std))
            run = {"case": name, "seed": seed, "q": fit.q, "coverage": inside}
            results.add(run | errors | ratios)
            shown.setdefault(name, found | {"noisy": noisy})
    results.summarise("case")
    awkward_noise(Results(arguments.out, "awkward_noise"), 4 * arguments.seeds)
    well_log(frame, well := Results(arguments.out, "well_log"))
    well.summarise("method")
    picture(shown, frame["response"].to_numpy()).savefig(arguments.out / "jumps_kept.png", dpi=90)


if __name__ == "__main__":
    main()
