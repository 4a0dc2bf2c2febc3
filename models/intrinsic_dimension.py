"""``dimension_`` on shapes and images of known dimension, beside other estimators.

The peers need scikit-dimension. They see standardised columns, or the images as they are.
"""

import warnings
from collections.abc import Iterator
from pathlib import Path

import dimensions
import numpy as np
import pandas as pd
from common import Results, fit, locate, parser
from sklearn.decomposition import PCA


def cases(data: Path, seed: int, n_rows: int) -> Iterator[tuple[dict, np.ndarray]]:
    for name, size in dimensions.SHAPES:
        table, notes = dimensions.table(name, size, seed, n_rows)
        yield {"kind": "tables", "name": name, "truth": size} | notes, table
    for name in dimensions.SCENES:
        images, size = dimensions.images(name, seed)
        yield {"kind": "images", "name": name, "truth": size}, images
    duck = pd.read_csv(locate(data, "coil_duck.csv")).drop(columns="angle").to_numpy(float)
    yield {"kind": "images", "name": "the duck", "truth": 1}, duck


def peers(table: np.ndarray) -> dict[str, float]:
    from skdim import id

    found = {
        name: getattr(id, name)().fit(table).dimension_ for name in ("TwoNN", "MLE", "FisherS")
    }
    tall = len(table) >= table.shape[1]
    return found | {"PCA's mle": PCA("mle").fit(table).n_components_ if tall else np.nan}


def main() -> None:
    options = parser(__doc__, seeds=2)
    options.add_argument("--first", type=int, default=3, help="seed; 0 to 2 set the rule")
    options.add_argument("--rows", type=int, default=400, help="of each table")
    options.add_argument("--kinds", nargs="+", default=["tables", "images"])
    arguments = options.parse_args()
    results = Results(arguments.out, f"intrinsic_dimension_{arguments.rows}")
    warnings.simplefilter("ignore")
    for seed in range(arguments.first, arguments.first + arguments.seeds):
        for case, table in cases(arguments.data, seed, arguments.rows):
            if case["kind"] not in arguments.kinds:
                continue
            lvm = fit(table, seed)
            lowest, highest = lvm.dimension_range_
            found = {"dimension_": lvm.dimension_, "n_active_dims_": lvm.n_active_dims_}
            found |= peers(table / table.std(0) if case["kind"] == "tables" else table)
            results.add(case | {"seed": seed, "lowest": lowest, "highest": highest} | found)
    runs = pd.DataFrame(results.runs)
    right = runs[list(found)].round().eq(runs["truth"], axis=0)
    right["covered"] = runs["truth"].between(runs["lowest"], runs["highest"])
    by = [runs["kind"], runs["seed"]]
    print(right.assign(of=1).groupby(by).sum().to_string())
    print("median width", (runs["highest"] - runs["lowest"]).groupby(by).median().to_dict())


if __name__ == "__main__":
    main()
