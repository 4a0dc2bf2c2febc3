"""Oil flow with corrupted rows, and with corrupted cells."""

import numpy as np
from common import Results, fit, oil, parser
from sklearn.metrics import roc_auc_score


def main() -> None:
    arguments = parser(__doc__).parse_args()
    (clean, _), (test, _) = oil(arguments.data), oil(arguments.data, "test")
    by_row, by_cell = (
        Results(arguments.out, "outlier_rows"),
        Results(arguments.out, "outlier_cells"),
    )
    for seed in range(arguments.seeds):
        generator = np.random.default_rng(seed)
        noise = generator.normal(size=clean.shape) * clean.std(0)
        rows = generator.permutation(len(clean)) < len(clean) // 10
        cells = generator.random(clean.shape) < 0.03

        dirty, reference = clean + 3 * noise * rows[:, None], fit(clean, seed).score(test)
        fits = {"learned q": fit(dirty, seed), "q = 2": fit(dirty, seed, q=2)}
        trusted = fits["learned q"].outlier_scores(dirty)[0] < 10
        fits["learned q, again without rows that score over 10"] = fit(dirty[trusted], seed)
        for name, lvm in fits.items():
            score = lvm.score(test)
            by_row.add(
                {"fit": name, "seed": seed, "test score": score, "fitted q": lvm.q_}
                | {"below a clean fit": reference - score}
                | {"AUC of the row score": roc_auc_score(rows, lvm.outlier_scores(dirty)[0])}
            )

        dirty = clean + 5 * noise * cells
        for coupling, q in (("cell", "learn"), ("row", "learn"), ("row", 2)):
            lvm = fit(dirty, seed, q=q, coupling=coupling)
            error = lvm.inverse_transform(lvm.embedding_) - clean
            found = roc_auc_score(cells.ravel(), lvm.outlier_scores(dirty)[1].ravel())
            by_cell.add(
                {"coupling": coupling, "q": str(q), "seed": seed, "fitted q": lvm.q_}
                | {"RMS error": np.sqrt(np.mean(error**2)), "AUC of the cell score": found}
            )
    by_row.summarise("fit")
    by_cell.summarise("coupling", "q")


if __name__ == "__main__":
    main()
