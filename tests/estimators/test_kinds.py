"""Counts, levels, views and covariates in the kernel."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import curve, mixed, quick, rms
from scipy import sparse, stats

from pyro_qep import QEPLVM, plots


@cache
def fitted():
    return quick(mixed(250), n_components=1, likelihood="auto")


def test_kinds_are_read_from_a_frame():
    assert list(fitted().likelihood_.values()) == [
        *["continuous"] * 3, "binary", "ordinal", "categorical", "counts"
    ]  # fmt: skip


@pytest.mark.parametrize("name", ["answer", "grade", "site"])
def test_hidden_levels_come_back_as_levels_with_their_chances(name):
    truth = mixed(120, seed=1)
    holed = truth.assign(**{name: truth[name].where(truth.index < 10)})
    filled, chances = fitted().impute(holed), fitted().impute_proba(holed)[name]
    assert (
        filled[name].dtype == truth[name].dtype and (filled[name] == chances.idxmax(axis=1)).all()
    )
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    right = (filled[name] == truth[name])[10:].mean()
    assert right > truth[name].value_counts(normalize=True).max() + 0.15
    assert right == pytest.approx(chances[10:].max(axis=1).mean(), abs=0.1)


def test_samples_are_valid_rows():
    rows, table = fitted().sample(1500, 0), mixed(250)
    for name in ("answer", "grade", "site"):
        shares = [
            part[name].astype(str).value_counts(normalize=True).sort_index()
            for part in (rows, table)
        ]
        pd.testing.assert_series_equal(*shares, atol=0.07)
    assert (rows["visits"] % 1 == 0).all() and rows["visits"].mean() == pytest.approx(
        table["visits"].mean(), rel=0.2
    )


@pytest.mark.parametrize(("name", "value"), [("visits", -1), ("visits", 0.5), ("site", "moon")])
def test_a_bad_cell_is_named(name, value):
    table = mixed(5).astype({"visits": float})
    table.loc[3, name] = value
    with pytest.raises(ValueError, match=f"row 3 of column '{name}'"):
        fitted().transform(table)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"likelihood": {"site": "ordinal"}}, "no order"),
        ({"likelihood": {"site": "binary"}}, "3 levels"),
        ({"likelihood": {"nope": "counts"}}, "'nope'"),
        ({"likelihood": "categorical"}, "1 to 200"),
        ({"views": {"one": [0, 1]}}, "in none"),
        ({"views": {"one": slice(None), "two": ["a"]}}, "in several"),
        ({"views": dict.fromkeys(range(101), 0)}, "1 to 100"),
        ({"hidden": (2,) * 9}, "at most 8"),
        ({}, "see the option likelihood"),
    ],
)
def test_bad_options_and_limits_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        quick(mixed(250), **options)


def test_counts_find_the_curve_whatever_the_depth():
    generator, (_, clean, position) = np.random.default_rng(0), curve(200, 40)
    depth = np.exp(generator.normal(size=200))
    counts = generator.negative_binomial(8, 8 / (8 + depth[:, None] * np.exp(1.5 * clean)))
    lvm = quick(sparse.csr_array(counts), n_components=1, likelihood="counts")
    assert abs(stats.spearmanr(lvm.embedding_[:, 0], position).statistic) > 0.93
    assert abs(stats.spearmanr(lvm.outlier_scores(counts)[0], depth).statistic) < 0.3
    holed = np.where(np.arange(40) < 8, np.nan, counts)
    filled = lvm.impute(holed)[:, :8]
    assert (filled % 1 == 0).all() and filled.sum() == pytest.approx(counts[:, :8].sum(), rel=0.1)
    given = quick(counts, {"exposure": depth}, n_components=1, likelihood="counts")
    assert given.model_.noise.log_size.median().exp().item() == pytest.approx(8, rel=0.35)
    with pytest.warns(match="raw counts"):
        QEPLVM(1, n_inducing=4, max_iter=1, tol=0, init="pca", verbose=False).fit(counts)


def test_shared_and_private_axes_are_recovered_and_a_view_is_predicted():
    generator = np.random.default_rng(0)
    latents = generator.normal(size=(300, 3))
    views = [
        np.tanh(latents[:, own] @ generator.normal(size=(2, 8)) / 2) for own in ([0, 1], [0, 2])
    ]
    table = np.hstack(views) + 0.05 * generator.normal(size=(300, 16))
    holed = np.where((np.arange(300) < 30)[:, None] & (np.arange(16) >= 8), np.nan, table)
    options = {"n_components": 4, "n_inducing": 30, "max_iter": 600, "bounds": None}
    lvm = quick(holed, views={"left": range(8), "right": range(8, 16)}, **options)
    used = (lvm.view_relevance_ > 0.5).to_numpy()
    assert sorted(map(tuple, used.T.tolist())) == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert abs(stats.pearsonr(lvm.embedding_[:, used.all(0).argmax()], latents[:, 0])[0]) > 0.95
    mean, std = (part[:30, 8:] for part in lvm.impute(holed, return_std=True))
    assert rms(mean - table[:30, 8:]) < 0.85 * table[:, 8:].std()
    assert (np.abs(mean - table[:30, 8:]) < 1.96 * std).mean() > 0.85
    assert plots.views(lvm).collections[0].get_array().shape == (2, 4)


def test_a_kernel_covariate_corrects_an_effect_that_differs_between_rows():
    table, clean, position = curve(200, 8)
    batch = np.array(["a", "b"])[np.arange(200) % 2]
    table[:, :3] += 0.5 * ((batch == "b") * np.maximum(position, 0))[:, None]
    errors = {}
    for effect in ("linear", "kernel"):
        lvm = quick(table, {"covariates": batch}, n_components=1, covariate_effect=effect)
        errors[effect] = rms(lvm.inverse_transform(lvm.embedding_, covariates=["a"] * 200) - clean)
    assert errors["kernel"] < min(0.04, errors["linear"] / 1.5)
