"""The outlier detector: its rate, its blame, and tables that are hard for it."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import curve, mixed
from scipy import signal, stats
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from pyro_qep import QEPLVM, QEPOutlierDetector, files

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
@parametrize_with_checks(
    [QEPOutlierDetector(0.05, **TINY)],
    expected_failed_checks=lambda _: {
        "check_outliers_fit_predict": "fit_predict judges each row by a model that did not see it"
    },
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.3])
def test_normal_rows_are_flagged_at_the_rate(rate, monkeypatch):
    monkeypatch.setattr(detector(), "false_alarm_rate", rate)
    assert_rate(p_values := detector().p_values(NEW), rate, len(TRAIN))
    np.testing.assert_array_equal(detector().predict(NEW) < 0, p_values <= rate)


def test_training_rows_are_scored_as_held_out_and_set_the_threshold():
    held_out = detector().training_scores_
    assert held_out.mean() < detector().score_samples(TRAIN).mean()
    assert stats.ks_2samp(held_out, detector().score_samples(NEW)).pvalue > 1e-4
    assert detector().offset_ == pytest.approx(np.sort(held_out)[2], abs=0.01)


def test_a_score_is_a_smooth_function_of_its_row():
    moved = np.nextafter(TRAIN, np.inf)
    np.testing.assert_allclose(*map(detector().score_samples, (TRAIN, moved)), atol=2e-6)


@pytest.mark.parametrize(("n_rows", "rate", "count"), [(20, 0.01, 1), (100, 0.01, 1), (90, 0.1, 9)])
@pytest.mark.filterwarnings("ignore:Far from all")
@pytest.mark.filterwarnings("error:A false_alarm_rate")
def test_fit_predict_flags_the_share_and_the_row_with_a_wild_cell(n_rows, rate, count):
    table = TRAIN[:n_rows].copy()
    table[7, 2] = 1e6
    found = QEPOutlierDetector(rate, **TINY).fit_predict(table)
    assert found[7] == -1 and (found == -1).sum() == count


def test_typos_and_wild_rows_neither_set_a_scale_nor_lift_the_threshold():
    table = TRAIN.copy()
    table[[3, 4, 5], [0, 0, 1]] = 8
    table[10:15] = np.random.default_rng(0).choice([-2, 2], (5, 6))
    with pytest.warns(UserWarning) as caught:
        found = QEPOutlierDetector(**SMALL).fit(table)
    said = " ".join(str(one.message) for one in caught)
    assert "row 5 of column 1 holds 8" in said and "left out: 10, 11, 12, 13, 14." in said
    assert set(found.training_scores_.argsort()[:8]) == {3, 4, 5, 10, 11, 12, 13, 14}
    np.testing.assert_allclose(found._fit.schema.scale, TRAIN.std(0), rtol=0.03)
    assert_rate(found.p_values(NEW), 0.05, 294)
    assert (found.predict(NEW[:240] + 0.6 * np.eye(6)[np.arange(240) % 6]) < 0).mean() > 0.95


@pytest.mark.filterwarnings("ignore:These columns")
def test_order_copies_and_a_running_number_change_nothing():
    table = TRAIN[:100]
    expected = QEPOutlierDetector(**TINY).fit(table)
    for other in (table[np.argsort(table[:, 0] > 0)], np.r_[table, table]):
        found = QEPOutlierDetector(**TINY).fit(other)
        assert found.offset_ == pytest.approx(expected.offset_, abs=0.011)  # It has two decimals.
        np.testing.assert_allclose(
            *(d.score_samples(NEW[:9]) for d in (found, expected)), atol=0.02
        )
    with pytest.warns(UserWarning, match="are left out: 'id'"):
        found = QEPOutlierDetector(**TINY).fit(pd.DataFrame(table).assign(id=range(100)))
    soon, late = (pd.DataFrame(NEW[:9]).assign(id=number) for number in (50, 10**6))
    np.testing.assert_array_equal(found.score_samples(soon), found.score_samples(late))
    assert found.left_out_ == ["id"] and found.explain(late)["id"].isna().all()


def test_a_file_holds_nothing_of_a_row_and_gives_the_same_numbers(tmp_path):
    table = pd.DataFrame(TRAIN[:120], [f"patient{i}" for i in range(120)]).assign(age=37.0)
    table["age"] += np.random.default_rng(0).integers(40, size=120)
    first = QEPOutlierDetector(**TINY).fit(table)
    for data in (True, False):
        first.save(tmp_path / "detector.qep", data=data)
        found = QEPOutlierDetector.load(tmp_path / "detector.qep")
        assert hasattr(found, "training_scores_") == data and found.offset_ == first.offset_
        for method in ("score_samples", "p_values", "explain"):
            np.testing.assert_array_equal(*(getattr(d, method)(table) for d in (found, first)))
    assert b"patient" not in (tmp_path / "detector.qep").read_bytes()
    arrays = files.read_archive(tmp_path / "detector.qep", "QEPOutlierDetector")[1]
    numbers = np.concatenate([part.ravel() for part in arrays.values()])[:, None]
    assert np.nanmin(cdist(numbers, TRAIN[:120].reshape(-1, 1))) > 1e-12
    assert np.isnan(arrays["0/ranges.most"]).all()
    assert (
        np.isin(first.training_scores_, numbers).sum() < 3
    )  # One in 10,000 has just two decimals.
    by_row = {name for name, part in arrays.items() if {80, 120} & set(part.shape) and part.any()}
    assert by_row == {"threshold.scores"}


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
    assert roc_auc_score(odd, -found.training_scores_) > 0.99
    assert 0.4 < found.explain(NEW[:200]).abs().median(axis=None) < 0.9  # 0.67 for a normal law


def test_a_change_in_a_constant_column_is_an_alarm_in_any_units():
    for unit in (1e-3, 1e3):
        found = QEPOutlierDetector(**TINY).fit(np.c_[TRAIN[:100] * unit, np.zeros(100)])
        new = np.c_[NEW[[0, 0]] * unit, [0, 1]]
        surprise, expected = found.explain(new, return_expected=True)
        assert (list(surprise[6]), list(expected[6])) == ([0, 10], [0, 0])
        assert found.predict(new)[1] == -1


def test_a_change_within_rounding_is_none():
    constants = np.c_[np.tile([0.3, 0.1 + 0.2], 50), np.zeros(100)]
    found = QEPOutlierDetector(**TINY).fit(np.c_[TRAIN[:100], constants])
    ends = [[0.3, 0], [np.float32(0.3), 0.1 + 0.2 - 0.3], [0.30001, 0]]
    same, rounded, changed = found.score_samples(np.c_[NEW[[0, 0, 0]], ends])
    assert same == rounded and changed < found.offset_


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


def test_a_series_is_named_and_refuses_a_rate_that_it_cannot_support(capsys):
    generator = np.random.default_rng(0)
    table = signal.lfilter([1], [1, -0.99], generator.normal(size=(900, 6)), axis=0)[600:]
    with pytest.raises(ValueError, match="support a false_alarm_rate of") as refusal:
        QEPOutlierDetector(**TINY).fit(table)
    rate = float(str(refusal.value).split("rate of ")[1].split(",")[0])
    time = generator.permutation(300)
    found = QEPOutlierDetector(rate, **TINY | {"verbose": True}).fit(table[time], time=time)
    assert found.series_ and found.n_independent_ < 8 and not detector().series_
    assert "taken as a series" in capsys.readouterr().err
    with pytest.raises(ValueError, match="independent ones"):
        found.set_params(false_alarm_rate=0.01).predict(table)
    assert (found.fit_predict(table) < 0).sum() == 3


def test_bad_requests_are_named():
    with pytest.warns(UserWarning, match="needs at least 99 training rows, and there are 98"):
        QEPOutlierDetector(**TINY).fit(TRAIN[:98])
    with pytest.raises(ValueError, match="false_alarm_rate must lie between 0 and 1"):
        QEPOutlierDetector(5, **TINY).fit(TRAIN)
    with pytest.raises(ValueError, match="at least 3 rows"):
        QEPOutlierDetector(**TINY).fit(TRAIN[:2])
    with pytest.raises(ValueError, match="at most 4,000 columns, not 4,001"):
        QEPOutlierDetector(**TINY).fit(np.eye(5, 4001))
    with pytest.raises(ValueError, match="prior_mean"):
        QEPOutlierDetector(**TINY).fit(TRAIN, prior_mean=TRAIN[:, 0])
    assert detector().predict(np.full((1, 6), 1e300)) == -1
