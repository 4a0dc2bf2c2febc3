"""These run under ArviZ 0.23 and 1.x alike."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from helpers import curve
from scipy import sparse, stats
from sklearn.base import BaseEstimator
from sklearn.mixture import GaussianMixture

from pyro_qep import QEPLVM, kfold

OLD = az.__version__.startswith("0.")
FRAME = pd.DataFrame(curve(60, 4)[0], [f"cell {i}" for i in range(60)])


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
def test_arviz_gets_the_held_out_densities_back(tmp_path):
    kfold(GaussianMixture(reg_covar=0), FRAME, 3).to_netcdf(path := str(tmp_path / "folds.nc"))
    data = az.from_netcdf(path)
    expected = np.empty(60)
    for number in range(3):
        out = data.constant_data["fold"].to_numpy() == number
        law = stats.multivariate_normal(FRAME[~out].mean(), FRAME[~out].cov(ddof=0))
        expected[out] = law.logpdf(FRAME[out])
    found = az.loo(data, pointwise=True)
    np.testing.assert_allclose(found.loo_i if OLD else found.elpd_i, expected, atol=1e-6)
    assert data.constant_data["held_out"].sel(row="cell 3") == pytest.approx(expected[3])


@pytest.mark.filterwarnings("ignore")
def test_a_curve_beats_a_line():
    options = {"n_inducing": 8, "max_iter": 48, "init": "pca", "random_state": 0, "verbose": False}
    found = {
        kernel: kfold(QEPLVM(1, kernel=kernel, noise="shared", **options), FRAME, 2)
        for kernel in ("linear", "rbf")
    }
    table = az.compare(found)
    assert table.index[0] == "rbf"
    assert abs(table.loc["linear", "elpd_diff"]) > 2 * table.loc["linear", "dse"]


class Spy(BaseEstimator):
    """Every argument holds the rows' numbers. A score tells whether its row was seen."""

    def _rows(self, X, **side):
        rows = (X.toarray() if sparse.issparse(X) else np.asarray(X))[:, 0]
        for part in (side.get("covariates"), side.get("extra", {}).get("own")):
            assert part is None or np.array_equal(part, rows)
        return rows

    def fit(self, X, **side):
        self.seen_ = self._rows(X, **side)
        return self

    def score_samples(self, X, **side):
        rows = self._rows(X, **side)
        return rows + 100 * np.isin(rows, self.seen_)


ROWS = np.arange(12)


@pytest.mark.parametrize("kind", [pd.DataFrame, sparse.coo_matrix, np.ndarray.tolist])
def test_side_information_stays_with_its_rows(kind):
    own = pd.Series(ROWS)[::-1] if kind is pd.DataFrame else list(ROWS)
    found = kfold(Spy(), kind(ROWS[:, None]), 5, covariates=own, extra={"own": own}, prior_std=0.5)
    np.testing.assert_array_equal(found.constant_data["held_out"], ROWS)


def test_how_rows_are_dealt():
    def fold(*arguments, **side):
        return kfold(Spy(), ROWS[:, None], 3, *arguments, **side).constant_data["fold"].to_numpy()

    assert np.array_equal(fold(), fold()) and not np.array_equal(fold(1), fold(2))
    np.testing.assert_array_equal(fold(time=-ROWS), 2 - ROWS // 4)
    assert np.ptp(fold(sequence=ROWS % 4).reshape(3, 4), 0).max() == 0


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (QEPLVM(coupling="joint"), {}, "joint"),
        (BaseEstimator(), {}, "score_samples"),
        (Spy(), {"n_folds": 13}, "only 12 rows"),
        (Spy(), {"covariates": ROWS[1:]}, "covariates has 11 rows"),
    ],
)
def test_refusals(estimator, options, message):
    with pytest.raises(ValueError, match=message):
        kfold(estimator, ROWS[:, None], **options)
