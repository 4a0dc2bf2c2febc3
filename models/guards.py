"""Each guard against spare axes, taken out in turn, on tables whose number of axes is known."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
from common import Results, fit, parser
from manifolds import roll
from shapes import noise, rank_three, sheet

from pyro_qep.inference.start import choosing, layouts
from pyro_qep.inference.train import loop
from pyro_qep.parts.likelihoods import covariance


def clean_rank_three(seed: int) -> np.ndarray:
    generator = np.random.default_rng(seed)
    table = generator.normal(size=(400, 3)) @ generator.normal(size=(3, 12))
    return table + 0.05 * generator.normal(size=table.shape)


TABLES = {
    "noise (0)": lambda seed: noise(np.random.default_rng(seed), 400),
    "rank three (3)": lambda seed: rank_three(np.random.default_rng(seed), 400),
    "sheet (2)": lambda seed: sheet(np.random.default_rng(seed), 400),
    "narrow noise (0)": lambda seed: np.random.default_rng(seed).normal(size=(1000, 5)),
    "clean rank three (3)": clean_rank_three,
    "Swiss roll (2)": lambda seed: roll(seed)[0],
}
WITHOUT = {
    "nothing": nullcontext,
    "the columns' weights in the start": lambda: patch.object(choosing, "weighed", lambda r, _: r),
    "the start with few axes": lambda: patch.object(layouts, "_enough_axes", lambda *_: None),
    "the wait for full noise": lambda: patch.object(loop, "_FREE_FROM", 1),
    "the test of full noise's gain": lambda: patch.object(
        covariance, "_real_gain", lambda *a: a[2]
    ),
    "its test beside the signal": lambda: patch.object(
        covariance, "_gain_beside", lambda _, root, rank: root.new_tensor(np.inf)
    ),
}


def main() -> None:
    arguments = parser(__doc__, seeds=3, data=False).parse_args()
    results = Results(arguments.out, "guards")
    for seed, (guard, removed) in ((s, g) for s in range(arguments.seeds) for g in WITHOUT.items()):
        for name, make in TABLES.items():
            train, test = np.split(table := make(seed), [len(table) * 9 // 10])
            with removed():
                lvm = fit(train, seed)
            run = {"without": guard, "table": name, "seed": seed, "axes": lvm.n_active_dims_}
            results.add(run | {"noise": lvm.noise_, "score": lvm.score(test)})
    results.summarise("without", "table")


if __name__ == "__main__":
    main()
