"""Limits, donors, censored and wild cells, the imputer and Rubin's rules."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import curve, mixed, quick, rms
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.utils.estimator_checks import parametrize_with_checks

from pyro_qep import QEPLVM, QEPImputer, plots, pool
from pyro_qep.data import wild
from pyro_qep.fit.law import modelled
from pyro_qep.jobs.gaps.donors import best_share, best_share_of_chances, trend
from pyro_qep.kinds import Columns, Limits, Ranges

SMALL = {"n_inducing": 5, "max_iter": 3, "init": "pca", "verbose": False}


@cache
def survey():
    """The truth, the table with gaps and its fit. The dose follows the age by no smooth rule."""
    generator = np.random.default_rng(0)
    wet, decade = generator.normal(size=120), generator.integers(2, 8, 120)
    truth = pd.DataFrame(
        {
            "rain": np.maximum(wet + 0.3 * generator.normal(size=120), 0).astype("float32"),
            "damp": 1 / (1 + np.exp(-2 * wet)),
            "age": pd.array(10 * decade, "Int64"),
            "dose": np.array([0, 0, 2.5, 9.5, 0.5, 7.5, 1.5, 8.5])[decade],
            "coat": pd.array(wet > 0.3, "boolean"),
        }
    )
    holed = truth.mask(generator.random(truth.shape) < 0.15)
    return truth, holed, quick(holed, max_iter=50, scoring="elbo", bounds={"damp": (0, 1)})


@cache
def drawn():
    return survey()[2].sample_imputations(survey()[1], 10, 0)


def test_fills_and_draws_could_be_real_and_keep_their_types():
    _, holed, lvm = survey()
    for table in [lvm.impute(holed), *drawn()]:
        pd.testing.assert_frame_equal(table.mask(holed.isna()), holed)
        assert table.notna().all(axis=None) and (table.astype(float) >= 0).all(axis=None)
        assert table["damp"].between(0, 1, "neither").all()
    rows = lvm.sample(50, 0)
    assert rows.min() >= 0 and set(rows[:, 4]) == {0, 1} and not (rows[:, 2] % 1).any()
    assert "rain" in "".join(
        t.get_text() for t in plots.imputations(holed, drawn()).get_yticklabels()
    )


def test_zeros_and_repeated_values_come_back():
    truth, holed, _ = survey()
    draws, dry = pd.concat(drawn()), holed.index[holed["rain"].isna()]
    share = (draws["rain"][dry] == 0).mean()
    assert share == pytest.approx((truth["rain"][dry] == 0).mean(), abs=1.5 / len(dry) ** 0.5)
    known = holed.index[holed["dose"].isna() & holed["age"].notna()]
    assert (draws["dose"][known] == truth["dose"][draws["dose"][known].index]).mean() > 0.6


def test_a_saved_model_fills_alike_whatever_the_company(tmp_path):
    _, holed, lvm = survey()
    lvm.save(tmp_path / "model.qep", data=True)
    few = holed[holed["dose"].isna() & (holed.isna().sum(axis=1) == 1)][:3]
    found = QEPLVM.load(tmp_path / "model.qep").impute(few)
    pd.testing.assert_frame_equal(found, lvm.impute(holed).loc[few.index])


@given(st.integers(0, 10**6), st.floats(-50, 50), st.floats(0.1, 50))
def test_any_draw_is_made_possible(seed, low, width):
    generator = np.random.default_rng(seed)
    normal = generator.normal(size=(30, 5))
    table = np.c_[
        np.exp(normal[:, 0]), normal[:, 1].round(), np.arange(30) % 2 + 0.5, normal[:, 3:]
    ]
    limits = Limits.of(Ranges.learn(table, Columns()), {3: (low, low + width)}, Columns(), range(5))
    draws = limits.possible(wanted := 100 * generator.normal(size=(40, 5)))
    assert (draws[:, 0] > 0).all() and not (draws[:, 1] % 1).any()
    assert set(draws[:, 2]) <= {0.5, 1.5} and (draws[:, 4] == wanted[:, 4]).all()
    assert ((low <= draws[:, 3]) & (draws[:, 3] <= low + width)).all()
    np.testing.assert_array_equal(limits.possible(draws), draws)


def test_the_share_of_a_true_mixture_is_found():
    generator = np.random.default_rng(0)
    truth = generator.normal(size=2000) + 6 * (generator.random(2000) < 0.3)
    first, second = generator.normal(size=(2, 12, 2000))
    assert best_share(truth, first, second + 6) == pytest.approx(0.3, abs=4 * (0.21 / 2000) ** 0.5)
    sure = np.eye(2)[np.zeros(2000, int)]
    assert best_share_of_chances(truth > 3, sure, 1 - sure) == pytest.approx((truth > 3).mean())
    assert best_share_of_chances(np.ones(9), sure[:9], 1 - sure[:9]) == 0.9


def test_a_trend_is_least_squares_with_enough_cells_and_shrunk_without():
    generator = np.random.default_rng(0)
    terms, errors = generator.normal(size=(100, 40)), generator.uniform(-1, 1, 100)
    few, many = (np.linalg.lstsq(part, errors)[0] for part in (terms[:, :5], terms))
    best, drawn = trend(terms[:, :5], errors)
    np.testing.assert_allclose(drawn, few, atol=1e-4)
    assert rms(best) < rms(few) and rms(trend(terms, errors)[1]) < 0.7 * rms(many)
    assert not trend(terms[:30], errors[:30]).any()


def test_a_level_follows_a_column_that_the_latent_space_leaves_to_the_noise():
    table, generator = curve(300, 4)[0], np.random.default_rng(1)
    table = np.c_[table, own := generator.normal(size=300), own > 0]
    lvm = quick(table[:200], n_components=1, max_iter=60, likelihood={5: "binary"})
    holed = np.c_[table[200:, :5], np.full(100, np.nan)]
    chances, (filled, std) = lvm.impute_proba(holed)[5][1], lvm.impute(holed, return_std=True)
    assert (filled[:, 5] == table[200:, 5]).mean() > 0.5 + 6 * 0.05
    np.testing.assert_allclose(std[:, 5] ** 2, np.minimum(chances, 1 - chances), atol=1e-9)
    drawn = np.mean(lvm.sample_imputations(holed, 30, 0), 0)[:, 5]
    assert rms(drawn - chances) < 0.5 / 30**0.5


def test_doubt_is_shared_within_a_table_and_grows_outside_the_range():
    x = np.linspace(1, 10, 60)
    table = np.c_[x, 2 * x + 0.1 * np.random.default_rng(0).normal(size=60)]
    lvm = quick(table, n_components=1, max_iter=50, scoring="elbo")
    std = lvm.impute([[5, np.nan], [30, np.nan]], return_std=True)[1][:, 1]
    assert std[1] > 5 * std[0]
    draws = np.array(lvm.sample_imputations([[30, np.nan]] * 2, 40, 0))[..., 1]
    assert np.corrcoef(draws.T)[0, 1] > 3 / 40**0.5


def test_a_far_cell_adds_no_more_doubt_than_the_trend_can_shift():
    table = curve(60, 3)[0]
    lvm = quick(table, n_components=1, q=2, noise="column", max_iter=20, scoring="elbo")
    rows = [[12, 0, np.nan], [-12, 0, np.nan]]  # short of wild
    own = modelled(lvm._fit, lvm._table(rows)).std[:, 2]
    filled, std = (part[:, 2] for part in lvm.impute(rows, return_std=True))
    np.testing.assert_allclose(std, np.hypot(own, 3 * np.minimum(own, table[:, 2].std())), 1e-3)
    draws = np.array(lvm.sample_imputations(rows, 40, 0))[..., 2]
    # Six spreads of chance, and two for the trends' difference.
    assert (np.abs(draws - filled) < 8 * std).all()


def test_censored_cells_count_as_intervals():
    generator = np.random.default_rng(0)
    table = 10 + generator.normal(size=(150, 1)) + 0.5 * generator.normal(size=(150, 3))
    marks = np.zeros(table.shape, int)
    marks[table[:, 0] < 9.5, 0], marks[table[:, 1] > 11.5, 1] = -1, 1
    given = np.where(marks, [9.5, 11.5, 0], table)
    lvm = quick(
        given, {"censored": marks}, n_components=1, q=2, n_inducing=8, max_iter=40, scoring="elbo"
    )
    filled = lvm.impute(given, censored=marks)
    for found in (filled, *lvm.sample_imputations(given, 2, 0, censored=marks)):
        np.testing.assert_array_equal(np.sign(found - given), marks)
    errors = (filled - table)[marks < 0]
    assert abs(errors.mean()) < 4 * errors.std() / len(errors) ** 0.5
    grid = np.c_[np.arange(5.025, 9.5, 0.05), np.full((90, 2), 9.5)]
    chance = np.exp(lvm.score_samples(grid)).sum() * 0.05  # The score takes the law as normal.
    assert lvm.score([[9.5] * 3], censored=[[-1, 0, 0]]) == pytest.approx(np.log(chance), abs=0.15)


@pytest.mark.parametrize(
    ("options", "side", "cause"),
    [
        ({"bounds": "wide"}, {}, "bounds must be"),
        ({"bounds": {"a": (2, 1)}}, {}, "low below high"),
        ({"bounds": {"nope": (0, 1)}}, {}, "'nope'"),
        ({"bounds": {"site": (0, 1)}}, {}, "holds levels"),
        ({}, {"censored": np.zeros(30)}, "shape"),
        ({}, {"censored": np.ones((30, 7))}, "row 0 of column 'answer'"),
    ],
)
def test_bad_bounds_and_marks_are_named(options, side, cause):
    with pytest.raises(ValueError, match=cause):
        quick(mixed(30), side, likelihood="auto", **options)


@pytest.mark.filterwarnings("ignore:All 2 latent")
def test_a_wild_cell_is_named_and_counts_as_a_gap():
    holed = np.where(np.arange(240).reshape(40, 6) % 7 == 0, np.nan, curve(40)[0])
    spoilt, holed[3, 2] = holed.copy(), np.nan
    spoilt[3, 2] = 1e6
    with pytest.warns(UserWarning, match="row 3 of column 2 holds 1e"):
        lvm = QEPLVM(2, tol=0, random_state=0, **SMALL).fit(spoilt)
    filled, expected = lvm.impute(spoilt), quick(holed, tol=0, **SMALL).impute(holed)
    assert filled[3, 2] == 1e6 and lvm.outlier_scores(spoilt)[1][3, 2] > 1e4
    assert rms((filled - expected)[np.isnan(spoilt)]) < 1e-3


def test_only_wild_cells_are_fenced_off():
    generator = np.random.default_rng(0)
    table = np.c_[generator.lognormal(size=(500, 20)), generator.poisson(0.02, (500, 20))]
    assert wild.tamed(table, wild.fences(table))[0] is table
    table[7, 30] = table[8, 30] = 1e6
    found = wild.tamed(source := sparse.csr_array(table), wild.fences(source))
    assert found[1].tolist() == [[7, 30], [8, 30]] and source[7, 30] == 1e6


def test_a_wide_survey_is_not_taken_for_counts():
    generator = np.random.default_rng(0)
    answers, visits = generator.random((300, 20)) < 0.3, generator.geometric(0.2, (300, 10)) - 1
    kinds = Columns.learn(np.c_[answers, visits], "auto", None).kinds
    assert [kind.name for kind in kinds] == ["binary"] * 20 + ["counts"] * 10


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("hurried")
@parametrize_with_checks([QEPImputer(1, q=2, noise="shared", **SMALL | {"max_iter": 1})])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore")
def test_the_imputer_draws_afresh_and_marks_gaps():
    table = mixed(30)
    table.loc[:4, ["a", "site"]] = np.nan
    imputer = QEPImputer(1, sample_posterior=True, add_indicator=True, random_state=0, **SMALL)
    first, second = imputer.fit_transform(table), imputer.transform(table)
    assert list(first) == list(imputer.get_feature_names_out()) and first.notna().all(axis=None)
    assert first["missingindicator_site"].sum() == 5 and set(first["site"]) == set(
        table["site"][5:]
    )
    assert ((first["a"] != second["a"]) == table["a"].isna()).all()


def test_rubins_rules_by_hand():
    """Within 0.5 and between 1 give 11/6 in all, of which 8/11 is from the gaps."""
    estimates = [pd.Series({"slope": value, "same": 2.0}) for value in (1.0, 2.0, 3.0)]
    variances = [pd.Series({"same": 4.0, "slope": 0.5})] * 3
    found, old = pool(estimates, variances), 2 * (11 / 8) ** 2
    np.testing.assert_allclose(found.loc["slope"][:3], [2, (11 / 6) ** 0.5, old])
    np.testing.assert_allclose(
        found.loc["same", ["lower", "upper"]], stats.norm(2, 2).interval(0.95)
    )
    small = pool([1, 2, 3], [0.5] * 3, df=10)["df"][0]
    assert small == pytest.approx(1 / (1 / old + 1 / (11 / 13 * 10 * 3 / 11)))
    with pytest.raises(ValueError, match="at least 2"):
        pool([1], [1])
