"""Deep, time, count and view models at 1,000 rows and at ten times that, and many sparse counts."""

import numpy as np
from apart import apart, measure
from common import Results, parser
from manifolds import smooth
from scipy import sparse


def plain(n_rows: int, seed: int, options: dict) -> dict:
    return measure(smooth(3, seed, n_rows, 30)[0], seed, options)[0]


def million(n_rows: int, seed: int, options: dict) -> dict:
    return measure(smooth(3, seed, n_rows, 50)[0], seed, options)[0]


def timed(n_rows: int, seed: int, options: dict) -> dict:
    """One sequence: two slow waves, seen through 30 columns."""
    generator, time = np.random.default_rng(seed), np.arange(n_rows)
    table = np.tanh(np.sin(time[:, None] / [11, 29]) @ generator.normal(size=(2, 30)))
    table += 0.1 * generator.normal(size=table.shape)
    return measure(table, seed, options, {"time": time})[0]


def cells(n_rows: int, seed: int, options: dict, n_genes: int = 200) -> dict:
    """Eight types of cell, each spread along three programmes, with about 80% zeros."""
    generator = np.random.default_rng(seed)
    types = generator.normal(-2.2, 1, n_genes) + 0.7 * generator.normal(size=(8, n_genes))
    programmes, blocks = 0.25 * generator.normal(size=(3, n_genes)), []
    for _ in range(n_rows // 1000):
        logs = types[generator.integers(8, size=1000)] + generator.normal(0, 0.3, (1000, 1))
        means = np.exp(logs + generator.normal(size=(1000, 3)) @ programmes)
        counts = generator.negative_binomial(5, 5 / (5 + means))
        blocks.append(sparse.csr_array(counts.astype(np.float32)))
    return measure(sparse.vstack(blocks), seed, options)[0]


def many_genes(n_rows: int, seed: int, options: dict) -> dict:
    return cells(n_rows, seed, options, 2000)


SIZES, COUNTS = (1000, 10_000), {"likelihood": "counts"}
CASES = {
    "deep": (plain, SIZES, {"n_components": 2, "hidden": (10,)}),
    "time": (timed, SIZES, {}),
    "counts": (cells, SIZES, COUNTS),
    "views": (plain, SIZES, {"views": {"a": range(15), "b": range(15, 30)}}),
    "many genes": (many_genes, (20_000,), COUNTS),
    "encoder": (plain, (100_000,), {"encoder": True}),
    "plain": (million, (10**6,), {}),
}


def main() -> None:
    options = parser(__doc__, seeds=1, data=False)
    options.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    arguments = options.parse_args()
    results = Results(arguments.out, "scale")
    for seed in range(arguments.seeds):
        for name in arguments.cases:
            task, sizes, settings = CASES[name]
            for size in sizes:
                found = apart(task, size, seed, settings)
                results.add({"model": name, "rows": f"{size:,}", "seed": seed} | found)
    results.summarise("model", "rows")


if __name__ == "__main__":
    main()
