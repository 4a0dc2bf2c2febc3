"""``dynamics="jumps"`` beside ``"smooth"``, on tables whose latent axes hold still and jump."""

import numpy as np
from common import Results, f1, fit, parser, rms


def regimes(seed: int, n_rows: int = 400) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two axes that jump about every 40 rows, in ten columns with noise of half their spread.

    Returns the table, the same without noise, and the rows that start a regime.
    """
    generator = np.random.default_rng(seed)
    starts = (generator.random(n_rows) < 0.025) & (np.arange(n_rows) > 0)
    latent = generator.normal(size=(n_rows, 2))[np.cumsum(starts)]
    clean = np.tanh(latent @ generator.normal(size=(2, 10)) / 2)
    noise = clean.std(0) / 2 * generator.normal(size=clean.shape)
    return clean + noise, clean, np.flatnonzero(starts)


def main() -> None:
    arguments = parser(__doc__, seeds=3, data=False).parse_args()
    results = Results(arguments.out, "regimes")
    for seed in range(arguments.seeds):
        (table, clean, starts), errors = regimes(seed), {}
        for dynamics in ("smooth", "jumps"):
            lvm = fit(table, seed, {"time": np.arange(len(table))}, dynamics=dynamics)
            errors[dynamics] = rms(lvm.inverse_transform(lvm.embedding_) - clean)
        found = {"F1": f1(np.flatnonzero(lvm.jump_proba_ > 0.5), starts, 2), "q": lvm.latent_q_}
        found |= {"ratio": errors["jumps"] / errors["smooth"], "axes": lvm.n_active_dims_}
        results.add({"table": "regimes", "seed": seed} | errors | found)
    results.summarise("table")


if __name__ == "__main__":
    main()
