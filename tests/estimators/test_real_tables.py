"""Gaps, outliers, side information and hard input."""

import numpy as np
import pandas as pd
import pytest
from helpers import curve, fitted, quick, rms
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.impute import KNNImputer

from pyro_qep import QEPLVM


@pytest.mark.parametrize("coupling", ["row", "cell"])
def test_imputation_beats_neighbours_and_covers(coupling):
    table = curve(200, 10, noise=0.1)[0]
    hidden = np.random.default_rng(1).random(table.shape) < 0.2
    holed = np.where(hidden, np.nan, table)
    mean, std = quick(holed, coupling=coupling, bounds=None).impute(holed, return_std=True)
    assert np.array_equal(mean[~hidden], table[~hidden]) and not std[~hidden].any()
    assert rms(mean - table) < rms(KNNImputer().fit_transform(holed) - table)
    assert 0.91 < (np.abs(mean - table) < 1.96 * std)[hidden].mean() < 0.99


def test_a_gap_scores_as_the_gaussian_marginal():
    """Integrating the full row's density over one cell gives that of the row with a gap."""
    lvm = quick(curve(noise=0.1)[0], q=2, n_components=1)
    rows = np.tile(curve(1, noise=0.1, seed=2)[0], (201, 1))
    rows[:, 0] += np.linspace(-1, 1, 201)
    integral = np.log(np.exp(lvm.score_samples(rows)).sum() * 0.01)
    rows[0, 0] = np.nan
    assert lvm.score(rows[:1]) == pytest.approx(integral, abs=0.1)


def test_empty_rows_and_columns():
    frame = pd.DataFrame(curve(40)[0], columns=list("abcdef")).assign(c=np.nan)
    frame.iloc[3] = np.nan
    with pytest.warns(match="empty.*'c'"), pytest.warns(match="max_iter"):
        lvm = QEPLVM(5, max_iter=20, init="pca", verbose=False).fit(frame)
    assert not lvm.latent_mean_[3].any() and (lvm.latent_std_[3] == 1).all()
    assert lvm.score_samples(frame)[3] == 0
    assert np.isfinite(lvm.impute(frame)).all(axis=None)
    with pytest.raises(ValueError, match=r"joint.*missing"):
        quick(frame, coupling="joint", q=1.5)


def test_odd_rows_and_cells_are_found_and_ignored():
    table, clean, _ = curve(200, 10)
    generator = np.random.default_rng(3)
    rows = table + 2 * generator.normal(size=table.shape) * (np.arange(200) < 15)[:, None]
    assert set(np.argsort(-quick(rows).outlier_scores(rows)[0])[:15]) == set(range(15))
    odd = generator.random(table.shape) < 0.03
    cells = table + 3 * odd * generator.choice([-1, 1], table.shape)
    robust, gaussian = quick(cells, coupling="cell"), quick(cells, q=2)
    assert ((robust.outlier_scores(cells)[1] > 8) == odd).mean() > 0.995
    errors = [rms(lvm.inverse_transform(lvm.embedding_) - clean) for lvm in (robust, gaussian)]
    assert errors[0] < errors[1] / 3


@pytest.mark.parametrize("kind", ["text", "number"])
def test_a_batch_effect_leaves_the_latent_space(kind):
    table, _, position = curve(160)
    batch = np.arange(160) % 2
    table = table + batch[:, None] * np.array([1, -1, 0.5, 0, 1, -0.5])
    covariates = np.array(["a", "b"])[batch] if kind == "text" else batch * 3.0
    plain, adjusted = (
        quick(table, noise="shared"),
        quick(table, {"covariates": covariates}, init="isomap"),
    )

    def shift(lvm):
        return (
            np.linalg.norm(lvm.embedding_[::2].mean(0) - lvm.embedding_[1::2].mean(0))
            / lvm.embedding_.std(0).max()
        )

    assert shift(adjusted) < 0.1 and shift(plain) > 0.4
    assert abs(stats.spearmanr(adjusted.embedding_[:, 0], position).statistic) > 0.99
    np.testing.assert_allclose(
        adjusted.transform(table, covariates=covariates), adjusted.embedding_, atol=0.02
    )
    with pytest.raises(ValueError, match="covariates"):
        adjusted.transform(table)


@pytest.mark.parametrize(("sign", "seed"), [(1, 0), (-1, 0), (-1, 4)])
def test_a_rough_prior_becomes_a_fine_pseudotime(sign, seed):
    table, _, position = curve()
    capture = sign * position.round()
    lvm = quick(table, {"prior_mean": capture, "prior_std": 0.4}, n_components=1, random_state=seed)
    assert sign * stats.pearsonr(lvm.latent_mean_[:, 0], position).statistic > 0.98


HARD = {
    "constant column": lambda t: np.c_[t, np.full(len(t), 0.1)],
    "duplicate columns": lambda t: np.c_[t, t],
    "duplicate rows": lambda t: np.repeat(t[:3], 12, 0),
    "wide": lambda t: t[:4] @ np.random.default_rng(0).normal(size=(t.shape[1], 90)),
    "two rows": lambda t: t[:2],
    "one column": lambda t: t[:, :1],
    "tiny": lambda t: t * 1e-12,
    "huge": lambda t: t * 1e12,
    "far from zero": lambda t: t + 1e12,
    "one wild cell": lambda t: np.r_[t, t[:1] * 1e9],
}


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("coupling", ["row", "cell", "joint"])
def test_hard_input_is_fitted(kind, coupling):
    table = HARD[kind](curve(36)[0])
    lvm = quick(table, coupling=coupling, max_iter=60, n_inducing=40, q=1.5)
    decoded = lvm.inverse_transform(lvm.embedding_)
    assert np.isfinite([lvm.score(table), lvm.embedding_std_.sum(), lvm.sample(2).sum()]).all()
    assert rms(decoded - table) <= 1.05 * rms(table - table.mean(0))


@settings(max_examples=10)
@given(
    st.lists(st.sampled_from(list(HARD)), min_size=2, max_size=3), st.integers(0, 99), st.booleans()
)
def test_mixtures_of_hard_input_are_finite_or_refused(kinds, seed, gaps):
    table = curve(32, seed=seed)[0]
    for kind in kinds:
        table = HARD[kind](table)
    table = np.where(np.random.default_rng(seed).random(table.shape) < 0.2 * gaps, np.nan, table)
    try:
        lvm = quick(table, max_iter=20, n_components=4, init="auto")
    except ValueError as error:
        assert "constant or empty" in str(error)
    else:
        assert np.isfinite(np.c_[lvm.embedding_, lvm.impute(table), lvm.score_samples(table)]).all()


@settings(max_examples=6)
@given(st.floats(-150, 150))
def test_units_do_not_change_the_embedding(power):
    table = curve(30)[0]
    plain, scaled = (quick(table * factor, max_iter=25) for factor in (1, 10**power))
    np.testing.assert_allclose(scaled.embedding_, plain.embedding_, atol=1e-4)
    assert scaled.score(table * 10**power) + 6 * power * np.log(10) == pytest.approx(
        plain.score(table), abs=1e-3
    )


def test_refusals():
    with pytest.raises(MemoryError, match="batch_size"):
        QEPLVM(batch_size=None).fit(sparse.csr_array((10**6, 10**6)))
    with pytest.raises(ValueError, match="row 1 of column 0"):
        quick([[1, 2], [np.inf, 3], [0, 1]])
    with pytest.raises(ValueError, match="'b' is not numeric"):
        quick(pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}))
    with pytest.raises(ValueError, match="too far"):
        fitted().score(np.full((1, 6), 1e250))
