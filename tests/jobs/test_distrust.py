"""One scale of outlier scores for all tables."""

import numpy as np
import pytest
from helpers import quick


@pytest.mark.parametrize(("n_columns", "noise", "shift"), [(3, 0.3, 30), (40, 1e-4, 0.1)])
def test_the_median_row_scores_one_and_a_bad_cell_stands_out(n_columns, noise, shift):
    """Smooth spectra have noise at its floor, and in a narrow table the latents take it up."""
    generator = np.random.default_rng(0)
    shapes = np.cos(np.arange(6)[:, None] * np.linspace(0, 3, n_columns))
    table = generator.normal(size=(160, 6)) * 0.4 ** np.arange(6) @ shapes
    table += noise * generator.normal(size=table.shape)
    lvm = quick(table[:120], max_iter=80)
    assert np.median(lvm.outlier_scores(table[:120])[0]) == pytest.approx(1, abs=0.05)
    table[-1, 1] += shift
    by_row, by_cell = lvm.outlier_scores(table[120:])
    assert 0.5 < np.median(by_row) < 2 and by_cell[-1, 1] == by_cell.max()
