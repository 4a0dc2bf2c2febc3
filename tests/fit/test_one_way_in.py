"""What ``prepare`` and ``train`` settle for every estimator: wild cells, copies, signs, options."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import curve, quick
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from pyro_qep import QEPLVM, QEPImputer, pool
from pyro_qep.data import canonical, wild
from pyro_qep.data.table import Table

TABLE = curve(60)[0]
BRIEF = {"max_iter": 30, "n_inducing": 6}


def wild_rows(column):
    return wild.tamed(column[:, None], wild.fences(column[:, None]))[1][:, 0].tolist()


@given(st.integers(0, 999), st.integers(1, 39))
def test_a_code_is_wild_however_often_it_stands(seed, count):
    column = np.random.default_rng(seed).normal(10, 1, 200)
    assert wild_rows(column) == []
    column[:count] = -999
    assert wild_rows(column) == list(range(count))


def test_the_top_dose_of_a_design_is_not_wild():
    assert wild_rows(np.tile([0, 0.1, 1, 10, 1000], 40)) == []


def test_a_wild_cell_in_a_new_row_is_a_gap():
    lvm = quick(TABLE, **BRIEF)
    holed = np.r_[np.nan, np.nan, TABLE[0, 2:]][None]
    spoilt = np.r_[np.nan, -999, TABLE[0, 2:]][None]
    with pytest.warns(match="row 0 of column 1 holds -999"):
        found, expected = (np.array(lvm.sample_imputations(row, 3, 0)) for row in (spoilt, holed))
    np.testing.assert_allclose(found[..., 0], expected[..., 0])
    assert (found[..., 1] == -999).all()
    assert lvm.score(spoilt) < lvm.score(holed) - 20


def test_no_bounds_means_no_limits_and_nothing_more():
    table = np.exp(3 * TABLE)
    table[3, 1] = 1e7
    limited, free = (quick(table, bounds=bounds, **BRIEF) for bounds in ("auto", None))
    np.testing.assert_array_equal(limited.embedding_, free.embedding_)
    assert free.sample(200, 0).min() < 0 < limited.sample(200, 0).min()
    assert limited.to_arviz(num_samples=5).posterior_predictive["Y"].min() > 0
    np.testing.assert_array_equal(limited.set_params(bounds=None).sample(9, 0), free.sample(9, 0))


def test_fills_follow_options_that_were_changed_after_the_fit(tmp_path):
    lvm = quick(TABLE[:, :3], **BRIEF)
    holed = np.where(np.arange(3) == 0, np.nan, TABLE[:5, :3])
    lvm.impute(holed)
    lvm.set_params(scoring="elbo", bounds={0: (0.1, 0.2)}).save(tmp_path / "m.qep", data=True)
    filled = lvm.impute(holed)
    np.testing.assert_allclose(QEPLVM.load(tmp_path / "m.qep").impute(holed), filled)
    assert ((filled[:, 0] >= 0.1) & (filled[:, 0] <= 0.2)).all()


@pytest.mark.parametrize("max_iter", [1, 2, 3, 9, 40])
def test_a_censored_fit_keeps_to_max_iter(max_iter):
    marks = -1 * ((TABLE < 0) & (np.arange(6) == 0))
    lvm = quick(np.where(marks, 0, TABLE), {"censored": marks}, max_iter=max_iter, n_inducing=4)
    assert lvm.n_iter_ == max_iter


def test_copies_change_nothing():
    copies = np.random.default_rng(0).permutation(np.tile(np.arange(60), 4))
    plain, copied = (quick(table, **BRIEF) for table in (TABLE, TABLE[copies]))
    np.testing.assert_allclose(copied.embedding_, plain.embedding_[copies], atol=1e-3)
    assert copied.guide_.loc.shape == (240, 2)
    assert copied.score(TABLE) == pytest.approx(plain.score(TABLE), abs=1e-2)


@given(st.integers(0, 999), st.booleans())
def test_ties_stay_in_a_coarse_table_alone(seed, coarse):
    generator = np.random.default_rng(seed)
    table = generator.integers(3, size=(90, 3)) if coarse else generator.normal(size=(90, 3))
    table = np.tile(np.r_[table, table[[0] * 40]], (2, 1))
    kept, back = canonical.without_copies(Table(table, np.zeros(3), np.ones(3)))
    np.testing.assert_array_equal(table[kept][back], table)
    assert len(kept) == (130 if coarse else 90)


@pytest.mark.parametrize(
    ("options", "side"), [({}, {}), ({"encoder": True}, {}), ({}, {"time": curve(60)[2]})]
)
def test_the_data_fix_an_axis_sign(options, side):
    for sign in (1, -1):
        lvm = quick(sign * TABLE, side, n_components=1, **BRIEF | options)
        together = np.corrcoef(lvm.embedding_[:, 0], sign * TABLE.T)[0, 1:]
        assert together[np.abs(together).argmax()] > 0
        np.testing.assert_allclose(lvm.transform(sign * TABLE, **side), lvm.embedding_, atol=0.02)


def test_fills_keep_their_types():
    numbers = np.arange(60) % 7
    frame = pd.DataFrame(TABLE[:, :2], columns=["a", "b"]).assign(
        text=pd.array(np.where(numbers > 3, "x", "y"), "string"), band=pd.cut(TABLE[:, 2], 3)
    )
    holed = frame.mask(np.arange(240).reshape(60, 4) % 9 == 0)
    other = pl.DataFrame({"a": TABLE[:, 0]}).with_columns(
        pl.Series("n", [None, *numbers[1:].tolist()], pl.UInt16),
        pl.Series("grade", [None, *["low", "high"] * 29, "low"], pl.Enum(["low", "high"])),
    )
    imputer = QEPImputer(1, verbose=False, **BRIEF)
    with warnings.catch_warnings(action="ignore"):
        pd.testing.assert_frame_equal(imputer.fit_transform(holed).mask(holed.isna()), holed)
        filled = imputer.fit_transform(other)
    assert filled.schema == other.schema
    assert filled[1:].equals(other[1:]) and not filled.null_count().sum_horizontal().item()


@pytest.mark.filterwarnings("ignore")
def test_indicators_beside_integer_labels_suit_a_pipeline():
    frame = pd.DataFrame(np.where(TABLE[:30] > 0.9, np.nan, TABLE[:30]))
    chain = make_pipeline(QEPImputer(1, add_indicator=True, verbose=False, **BRIEF), Ridge())
    assert chain.fit(frame, TABLE[:30, 0]).score(frame, TABLE[:30, 0]) > 0.9


def test_pooling_exact_analyses_is_a_t_interval_on_the_tables():
    found = pool([1.0, 2.0, 3.0], [0.0] * 3, df=10).iloc[0]
    assert (found["df"], found["std_error"]) == pytest.approx((2, (4 / 3) ** 0.5))
    assert pool([0.0, 0.0], [0.0, 0.0]).notna().all(axis=None)


def test_pooling_takes_polars():
    estimates, variances = {"a": [1.0, 2.0], "b": [3.0, 5.0]}, {"b": [1.0, 1.0], "a": [2.0, 3.0]}
    expected = pool(pd.DataFrame(estimates), pd.DataFrame(variances))
    frames = pl.DataFrame(estimates), pl.DataFrame(variances)
    pd.testing.assert_frame_equal(pool(*frames), expected)
    pd.testing.assert_frame_equal(pool(*([one[:1], one[1:]] for one in frames)), expected)
