"""The outlier detector: its rate, its blame, and tables that are hard for it."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import curve, mixed
from scipy import stats
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from pyro_qep import QEPLVM, QEPOutlierDetector
from pyro_qep.jobs.alarms import folds

SMALL = {"n_components": 2, "n_inducing": 12, "max_iter": 40, "random_state": 0, "verbose": False}
TINY = SMALL | {"n_components": 1, "n_inducing": 3, "max_iter": 1, "q": 2, "noise": "shared"}
TRAIN, (NEW, CLEAN, _) = curve(299)[0], curve(4000, seed=1)


@cache
def detector():
    return QEPOutlierDetector(**SMALL).fit(TRAIN)


def assert_rate(p_values, rate, n_train):
    """The count of false alarms under a threshold from exchangeable rows is beta-binomial."""
    rank = int(rate * (n_train + 1))
    low, high = stats.betabinom(len(p_values), rank, n_train + 1 - rank).interval(0.9999)
    assert low <= (p_values <= rate).sum() <= high


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("hurried")
@parametrize_with_checks([QEPOutlierDetector(**TINY)])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.3])
def test_normal_rows_are_flagged_at_the_rate(rate, monkeypatch):
    monkeypatch.setattr(detector(), "false_alarm_rate", rate)
    assert_rate(p_values := detector().p_values(NEW), rate, len(TRAIN))
    np.testing.assert_array_equal(detector().predict(NEW) < 0, p_values <= rate)


def test_training_rows_are_scored_as_held_out():
    ranks = np.sort(detector().p_values(TRAIN)) * 300
    np.testing.assert_allclose(ranks, np.arange(2, 301))


def test_gaps_raise_no_alarms_and_hide_none():
    holed = np.where(np.random.default_rng(0).random((300, 6)) < 0.3, np.nan, NEW[:300])
    holed[0], holed[1] = np.nan, NEW[1] + [2, np.nan, 0, 0, 0, 0]
    p_values = detector().p_values(holed)
    assert p_values[0] > 0.05 and p_values[1] == 1 / 300
    assert (p_values[2:] <= 0.05).sum() <= stats.betabinom(298, 15, 285).ppf(0.9999)
    np.testing.assert_array_equal(detector().explain(holed).isna(), np.isnan(holed))


def test_the_shifted_cell_is_blamed_with_its_sign_and_true_value():
    rows, column, shift = np.arange(240), np.arange(240) % 6, np.repeat([0.6, -0.6], 120)
    table = NEW[:240] + shift[:, None] * np.eye(6)[column]
    surprise, expected = detector().explain(table, return_expected=True)
    assert (surprise.abs().idxmax(axis=1) == column).mean() > 0.95
    assert (np.sign(surprise.to_numpy()[rows, column]) == np.sign(shift)).all()
    assert np.median(np.abs(expected.to_numpy() - CLEAN[:240])[rows, column]) < 0.05  # the noise
    assert (detector().predict(table) < 0).mean() > 0.95


def test_outliers_among_the_training_rows_and_many_copies_of_one():
    table, odd = np.r_[TRAIN[:200], TRAIN[[50] * 40]], np.arange(240) % 20 == 3
    table[odd] += np.random.default_rng(0).normal(size=(12, 6)) * TRAIN.std(0)
    found = QEPOutlierDetector(0.05, **SMALL).fit(table)
    assert roc_auc_score(odd, -found.score_samples(table)) > 0.99
    assert 0.4 < found.explain(NEW[:200]).abs().median(axis=None) < 0.9  # 0.67 for a normal law


def test_a_change_in_a_constant_column_is_an_alarm_in_any_units():
    for unit in (1e-3, 1e3):
        found = QEPOutlierDetector(**TINY).fit(np.c_[TRAIN[:100] * unit, np.zeros(100)])
        new = np.c_[NEW[[0, 0]] * unit, [0, 1]]
        surprise, expected = found.explain(new, return_expected=True)
        assert (list(surprise[6]), list(expected[6])) == ([0, 10], [0, 0])
        assert found.predict(new)[1] == -1


def test_mixed_columns_gaps_and_covariates_survive_saving(tmp_path):
    def shifted(frame):
        night = np.arange(len(frame)) % 2 == 0
        return frame.assign(a=frame["a"] + 3 * night), pd.DataFrame({"night": night})

    (table, covariates), (new, given) = shifted(mixed(200)), shifted(mixed(600, seed=5))
    table.loc[::9, "b"], table.loc[::11, "site"], new.index = np.nan, None, new.index + 1000
    kinds = {"answer": "binary", "grade": "ordinal", "site": "categorical", "visits": "counts"}
    first = QEPOutlierDetector(likelihood=kinds, **SMALL | {"max_iter": 20}).fit(
        table, covariates=covariates
    )
    first.save(tmp_path / "detector.qep")
    found = QEPOutlierDetector.load(tmp_path / "detector.qep")
    assert found.get_params() == first.get_params() and found.offset_ == first.offset_
    p_values = found.p_values(new, covariates=given)
    np.testing.assert_array_equal(p_values, first.p_values(new, covariates=given))
    assert_rate(p_values, 0.1, len(table))
    assert (found.predict(new, covariates=~given) < 0).mean() > 0.95

    odd = new[new["visits"] > 8][:3].assign(visits=[900, 9, 9], site=["north", "south", "north"])
    odd.iloc[2, 3] = "no"
    side = {"covariates": given.iloc[odd.index - 1000]}
    surprise, expected = found.explain(odd, return_expected=True, **side)
    assert surprise.index.equals(odd.index) and list(expected) == list(odd)
    assert list(surprise.abs().idxmax(axis=1)[:2]) == ["visits", "site"]
    assert surprise["answer"].iloc[2] < -1 and expected["answer"].iloc[2] == "yes"
    assert list(found.predict(odd, **side)[:2]) == [-1, -1]
    with pytest.raises(ValueError, match="holds a QEPOutlierDetector, not a QEPLVM"):
        QEPLVM.load(tmp_path / "detector.qep")


def test_counts_alone_follow_their_exposure():
    exposure = np.tile([1.0, 20.0], 60)
    table = np.random.default_rng(0).poisson(5 * exposure[:, None], (120, 4))
    found = QEPOutlierDetector(likelihood="counts", **TINY).fit(table, exposure=exposure)
    assert list(found.predict([[100] * 4] * 2, exposure=[1, 20])) == [-1, 1]


def test_neighbours_in_time_are_held_out_together():
    time = np.random.default_rng(0).permutation(108)
    fold = QEPOutlierDetector(**TINY).fit(TRAIN[:108], time=time)._folds.fold
    np.testing.assert_array_equal(fold, time // 12 % folds.FOLDS)


def test_bad_requests_are_named():
    with pytest.warns(UserWarning, match="needs at least 99 training rows, and there are 98"):
        QEPOutlierDetector(**TINY).fit(TRAIN[:98])
    with pytest.raises(ValueError, match="false_alarm_rate must lie between 0 and 1"):
        QEPOutlierDetector(5, **TINY).fit(TRAIN)
    with pytest.raises(ValueError, match="at least 3 rows"):
        QEPOutlierDetector(**TINY).fit(TRAIN[:2])
    with pytest.raises(ValueError, match="prior_mean"):
        QEPOutlierDetector(**TINY).fit(TRAIN, prior_mean=TRAIN[:, 0])
    assert detector().predict(np.full((1, 6), 1e300)) == -1
