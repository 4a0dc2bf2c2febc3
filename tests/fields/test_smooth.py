"""``smooth`` as users meet it. An error is judged beside that of the true segments' own means."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from helpers import rms
from hypothesis import given, settings
from hypothesis import strategies as st

from pyro_qep import smooth

TRUTH = np.repeat([0.0, 3, 1, -1], 50)
NOISE = 0.25 * np.random.default_rng(0).normal(size=200)
# The root mean square error of four segments' means, at the 99.9th percentile of its chi-squared.
ORACLE = 0.25 * np.sqrt(18.5 / 200)


def jumps(found):
    return np.flatnonzero(found.jump_proba > 0.5).tolist()


@pytest.fixture(scope="module")
def steps():
    return smooth(TRUTH + NOISE)


def test_steps_are_kept_and_found(steps):
    assert rms(steps.mean - TRUTH) < ORACLE < rms(smooth(TRUTH + NOISE, q=2).mean - TRUTH)
    assert steps.q < 0.5 and jumps(steps) == [50, 100, 150]


def test_draws_have_the_posteriors_moments_and_leave_global_state_alone(steps):
    state = np.random.get_state()[1].copy()
    draws = pickle.loads(pickle.dumps(steps)).sample(2000, random_state=0)
    assert (abs(draws.mean(0) - steps.mean) < 5 * steps.std / np.sqrt(2000)).all()
    np.testing.assert_allclose(draws.std(0), steps.std, rtol=5 / np.sqrt(2 * 2000))
    assert steps.sample(3).shape == (3, 200) and (np.random.get_state()[1] == state).all()


def test_spikes_are_not_steps_and_peaks_are_kept():
    values = TRUTH + NOISE
    values[[20, 75, 170]] += [4, -3, 1e6]
    found = smooth(values)
    assert rms(found.mean - TRUTH) < ORACLE
    assert np.flatnonzero(found.spikes).tolist() == [20, 75, 170]
    values[120:122] += 4
    assert jumps(found) == jumps(smooth(values)) == [50, 100, 150]
    peaks = np.convolve(np.arange(200) % 40 == 20, [0.5, 1.5, 5, 1.5, 0.5], "same")
    assert abs(smooth(peaks + NOISE).mean - peaks).max() < 5 * 0.25


def test_gaps_are_filled_and_a_jump_in_one_counts_once():
    values = TRUTH + NOISE
    values[15:30] = values[92:108] = values[190:] = np.nan
    found = smooth(values)
    assert rms(found.mean[15:30]) < 2 * ORACLE and found.jump_proba[92:109].sum() < 1.001
    assert found.std[100] > 5 * found.std[75] and (np.diff(found.std[190:]) > 0).all()


def test_dates_in_any_order_with_ties():
    order = np.random.default_rng(1).permutation(200)
    dates = pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(np.arange(200) // 2, "D")
    found = smooth((TRUTH + NOISE)[order], time=dates[order])
    np.testing.assert_allclose(
        found.mean, smooth(TRUTH + NOISE, time=np.arange(200) // 2).mean[order]
    )
    assert rms(found.mean - TRUTH[order]) < ORACLE


def test_masked_values_are_gaps_in_any_container():
    values = (TRUTH + NOISE)[::5]
    hidden = np.arange(40) % 7 == 3
    holed = np.where(hidden, np.nan, values)
    expected = smooth(holed).mean
    for form in (
        np.ma.array(np.where(hidden, 1e20, values), mask=hidden),
        [pd.NA if gap else value for gap, value in zip(hidden, values, strict=True)],
        pd.Series(holed, dtype="Float64"),
        pl.Series(holed, nan_to_null=True),
        torch.tensor(holed, requires_grad=True),
    ):
        np.testing.assert_array_equal(smooth(form).mean, expected)


def test_times_come_in_any_form_and_are_matched_by_label():
    generator = np.random.default_rng(4)
    values = (TRUTH + NOISE)[::5]
    days = generator.integers(1, 9, 40).cumsum()
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    expected = smooth(values, time=days).mean
    for form, time in (
        (values, list(dates.date)),
        (values, list(dates.strftime("%Y-%m-%d"))),
        (values, dates.to_period("D")),
        (pd.Series(values, dates), None),
        (pd.Series(values, dates.to_period("D")), None),
        (pd.DataFrame(values, dates - dates[0]), None),
        (pd.Series(values), pd.Series(dates).sample(frac=1, random_state=0)),
    ):
        np.testing.assert_allclose(smooth(form, time=time).mean.ravel(), expected)


def test_exposures_are_matched_by_label():
    exposure = pd.Series(np.arange(1.0, 21), list("abcdefghijklmnopqrst"))
    found = smooth(100 * exposure, likelihood="counts", exposure=exposure[::-1])
    np.testing.assert_allclose(found.mean, 100, rtol=0.01)


@pytest.mark.parametrize("copies", [3, np.random.default_rng(5).geometric(0.4, 200)])
def test_a_reading_that_is_repeated_counts_once(copies):
    source = np.repeat(np.arange(200), copies)
    first = np.unique(source, return_index=True)[1]
    found = smooth((TRUTH + NOISE)[source])
    once = smooth(TRUTH + NOISE, time=first)
    np.testing.assert_allclose([found.mean, found.std], [once.mean[source], once.std[source]])
    np.testing.assert_array_equal(np.flatnonzero(~found.repeats), first)
    assert jumps(found) == first[[50, 100, 150]].tolist()


def test_a_signal_stacked_on_itself_says_no_more(steps):
    found = smooth(np.tile(TRUTH + NOISE, 2), time=np.tile(np.arange(200), 2))
    np.testing.assert_allclose(found.std, np.tile(steps.std, 2))


@pytest.mark.parametrize("values", [(TRUTH + 2 * NOISE).round(), (0.1 + NOISE).clip(0)])
def test_ties_from_rounding_or_a_floor_are_readings(values):
    assert not smooth(values).repeats.any()


@pytest.mark.parametrize(
    "noise", [np.geomspace(0.02, 2, 600), np.repeat([0.1, 1, 0.1], [270, 60, 270])]
)
def test_noise_that_varies_is_no_jump(noise):
    """One size for all leaves errors near the loudest noise; a tenth of it is a mean of 100."""
    found = smooth(noise * np.random.default_rng(6).normal(size=600))
    assert not jumps(found) and rms(found.mean) < noise.max() / 10
    assert np.mean(abs(found.mean) < 1.96 * found.std) > 0.9


def test_counts_that_vary_more_than_a_poissons_are_no_jump():
    generator = np.random.default_rng(7)
    counts = generator.poisson(100 * generator.gamma(5, 0.2, 300))
    found = smooth(counts, likelihood="counts")
    error = counts.std() / np.sqrt(300)
    assert not jumps(found) and rms(found.mean - counts.mean()) < 2 * error
    assert 0.8 * error < found.std.mean() < 2 * error


def test_order_2_keeps_a_kink():
    time = np.sort(np.random.default_rng(2).uniform(0, 10, 200))
    trend = 2 * abs(time - 4)
    assert rms(smooth(trend + NOISE, time=time, order=2).mean - trend) < ORACLE


def test_an_image_is_its_grid_of_edges():
    truth, node = np.kron([[0, 2.0], [2, 4]], np.ones((5, 10))), np.arange(200).reshape(10, 20)
    found = smooth(truth + NOISE.reshape(10, 20))
    edges = np.r_[np.c_[node[1:].flat, node[:-1].flat], np.c_[node[:, 1:].flat, node[:, :-1].flat]]
    graph = smooth(truth.ravel() + NOISE, edges=np.r_[edges, edges[:, ::-1]])
    np.testing.assert_allclose(graph.mean, found.mean.ravel(), atol=1e-6)
    assert rms(found.mean - truth) < 2 * ORACLE and found.sample(2).shape == (2, 10, 20)
    assert set(found.jump_proba.argsort(None)[-29:]) == {*node[5], *node[:, 10]}
    assert ((graph.jump_proba > 0.999) == np.tile(np.ptp(truth.ravel()[edges], 1) > 0, 2)).all()


def test_islands_stand_alone():
    edges = np.delete(np.arange(199)[:, None] + [0, 1], [49, 99, 149, 197, 198], 0)
    values = np.r_[(TRUTH + NOISE)[:-1], np.nan]
    found = smooth(values, edges=edges, noise_std=0.25)
    assert rms((found.mean - TRUTH)[:198]) < ORACLE
    np.testing.assert_allclose(found.mean[198:], [values[198], np.nanmedian(values)])
    np.testing.assert_allclose(found.std[198:], [0.25, np.nanstd(values)])


@pytest.mark.parametrize("rate", [3, 1e4])
def test_counts_give_their_rate(rate):
    generator, truth = np.random.default_rng(3), rate * np.exp(TRUTH)
    counts = generator.poisson(truth * (exposure := generator.uniform(1, 3, 200)))
    found = smooth(counts, likelihood="counts", exposure=exposure)
    assert rms((found.mean - truth) / np.sqrt(truth / exposure)) < ORACLE / 0.25
    assert jumps(found) == [50, 100, 150]


@settings(max_examples=4)
@given(st.integers(4, 40), st.floats(-9, 9), st.sampled_from([1, 2]), st.integers(0, 99))
def test_units_do_not_matter(size, power, order, seed):
    generator = np.random.default_rng(seed)
    values = generator.standard_t(2, size).round(seed % 3)
    values[3:][generator.random(size - 3) < 0.2], values[0] = np.nan, 0.5
    one, other = (smooth(v, order=order) for v in (values, 10**power * (5 - values)))
    assert (abs(5 - other.mean / 10**power - one.mean) < 0.1 * one.std).all()
    assert ((one.jump_proba >= 0) & (one.jump_proba <= 1)).all()


@pytest.mark.parametrize("values", [np.full(20, 7.0), TRUTH[::5], TRUTH[::5].reshape(8, 5)])
def test_values_without_noise_come_back(values):
    np.testing.assert_allclose(smooth(values).mean, values, atol=0.1)


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (np.zeros((2, 2, 2)), {}, "shape"),
        (np.broadcast_to(0.0, 10**8), {}, "numbers"),
        (["a", "b"], {}, "could not convert"),
        ([1, np.inf, 2], {}, "value 1 is infinite"),
        ([1, np.nan, np.nan], {}, "two places"),
        ([1, 2, 3], {"q": 3}, "q must"),
        ([1, 2, 3], {"order": 3}, "order must"),
        ([1, 2, 3], {"time": [0, np.nan, 2]}, "time is missing in row 1"),
        ([1, 2, 3], {"time": [0, 0, 0]}, "different times"),
        (np.eye(3), {"order": 2}, "for a signal"),
        (np.eye(3), {"edges": [[0, 1]]}, "one dimension"),
        ([1, 2, 3], {"edges": [[0, 1], [1, 3]]}, "edge 1 is"),
        ([1, 2, 3], {"edges": [0.5, 1]}, "pair of integers"),
        ([1, 2, 3], {"noise_std": 0}, "noise_std must"),
        ([1, 2, 3], {"exposure": 2}, "exposure= is for"),
        ([1, 2, 3], {"likelihood": "binary"}, "likelihood must"),
        ([1, 2.5, 3], {"likelihood": "counts"}, "one is 2.5"),
        ([1, 2, 3], {"likelihood": "counts", "exposure": [1, 0, 1]}, "exposure must"),
    ],
)
def test_bad_input_names_its_cause(values, options, cause):
    with pytest.raises(ValueError, match=cause):
        smooth(values, **options)
