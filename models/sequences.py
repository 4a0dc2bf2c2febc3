"""Time: whole frames hidden in CMU 35 beside interpolation, and a simulated sequence that jumps."""

import numpy as np
from common import Results, fit, mocap, parser, rms
from scipy.interpolate import CubicSpline, make_interp_spline

PLACES = 20, 37, 55, 72, 90


def stretches(lvm, test, side, length: int) -> dict[str, float]:
    """Errors in degrees on the angles, with one stretch hidden at a time."""
    angles = [name for name in test if not name.startswith("root")]
    truth, errors, inside = test[angles].to_numpy(), {"ours": [], "linear": [], "cubic": []}, []
    for first in PLACES:
        hidden = (test.index >= first) & (test.index < first + length)
        holed = test.copy()
        holed[hidden] = np.nan
        mean, std = (part[angles].to_numpy() for part in lvm.impute(holed, return_std=True, **side))
        known = test.index[~hidden], truth[~hidden]
        fills = {"ours": mean, "linear": make_interp_spline(*known, 1)(test.index)}
        for name, filled in (fills | {"cubic": CubicSpline(*known)(test.index)}).items():
            errors[name].append(np.degrees(filled - truth)[hidden])
        inside.append((np.abs(mean - truth) < 1.96 * std)[hidden])
    found = {name: rms(parts) for name, parts in errors.items()}
    ratio = found["ours"] / min(found["linear"], found["cubic"])
    return found | {"ratio": ratio, "coverage": np.mean(inside)}


def jumping(seed: int, n_rows: int = 400) -> tuple[np.ndarray, np.ndarray]:
    """Two slow axes that jump about every 40 rows, in ten noisy columns; and the truth."""
    generator, time = np.random.default_rng(seed), np.arange(n_rows)[:, None]
    levels = generator.normal(size=(n_rows, 2))[np.cumsum(generator.random(n_rows) < 0.025)]
    latent = levels + 0.3 * np.sin(time / [9, 14])
    clean = np.tanh(latent @ generator.normal(size=(2, 10)) / 2)
    return clean + 0.2 * generator.normal(size=clean.shape), clean


def main() -> None:
    arguments = parser(__doc__, seeds=3).parse_args()
    frames, jumps = Results(arguments.out, "frames"), Results(arguments.out, "jumping")
    train, test = mocap(arguments.data), mocap(arguments.data, "test")
    for seed in range(arguments.seeds):
        lvm = fit(train[0], seed, train[1])
        for length in (8, 16):
            frames.add({"frames": str(length), "seed": seed} | stretches(lvm, *test, length))
        (table, clean), side = jumping(seed), {"time": np.arange(400)}
        for q in ("learn", 2):
            lvm = fit(table, seed, side, n_components=3, q=q)
            error, score = (
                rms(lvm.inverse_transform(lvm.embedding_) - clean),
                lvm.score(table, **side),
            )
            jumps.add(
                {
                    "q": str(q),
                    "seed": seed,
                    "error": error,
                    "bound": score,
                    "latent q": lvm.latent_q_,
                }
            )
    frames.summarise("frames")
    jumps.summarise("q")


if __name__ == "__main__":
    main()
