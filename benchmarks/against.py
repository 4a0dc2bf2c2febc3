"""Whole default fits beside those of another checkout: 500 red wines, and a million rows.

    git worktree add ../other COMMIT
    PYTHONPATH=models python benchmarks/against.py data --other ../other

Each fit has a process of its own, and the two take turns. "Below best" is against the highest
bound of any fit of that table, which includes one of ours with ``tol=0``.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import Results, locate, parser
from manifolds import smooth

HERE = Path(__file__).resolve().parent
HELD_OUT = 500


def wines(data: Path) -> np.ndarray:
    table = pd.read_csv(locate(data, "tables/wine_red.csv")).to_numpy()
    return np.random.default_rng(0).permutation(table)[: 500 + HELD_OUT]


def million(data: Path) -> np.ndarray:
    return smooth(3, 0, 10**6 + HELD_OUT, 50)[0]


CASES = {"wines": (wines, 1000), "million": (million, 4000)}  # with the steps of the long fit


def run(checkout: Path, table: Path, **options: object) -> dict[str, float]:
    command = [sys.executable, HERE / "runners/run_default.py", table, str(HELD_OUT)]
    variables = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    return json.loads(subprocess.check_output([*command, json.dumps(options)], env=variables))


def main() -> None:
    options = parser(__doc__, seeds=5)
    options.add_argument("--other", type=Path, required=True, help="the other checkout")
    options.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments = options.parse_args()
    results = Results(arguments.out, "against")
    for case in arguments.cases:
        load, longest = CASES[case]
        with tempfile.TemporaryDirectory() as folder:
            np.save(table := Path(folder, "table.npy"), load(arguments.data))
            long = run(HERE.parent, table, random_state=0, tol=0, max_iter=longest)
            runs = [{"fit": "ours, long", "seed": 0} | long]
            for seed in range(arguments.seeds):
                other = run(arguments.other, table, random_state=seed)
                ours = run(HERE.parent, table, random_state=seed)
                ours["time ratio"] = ours["seconds"] / other["seconds"]
                runs += [
                    {"fit": "other", "seed": seed} | other,
                    {"fit": "ours", "seed": seed} | ours,
                ]
        best = max(found["bound"] for found in runs)
        for found in runs:
            results.add({"table": case} | found | {"below best": best - found["bound"]})
    results.summarise("table", "fit")


if __name__ == "__main__":
    main()
