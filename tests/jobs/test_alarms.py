"""How the detector reads a table's order, copies, counters and tails. Nothing here is fitted."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import curve
from scipy import signal, stats

from pyro_qep.data.table import Table
from pyro_qep.jobs.alarms import Threshold, columns, dealing, tails

SEEDS = pytest.mark.parametrize("seed", range(3))


def dealt(cells, timed=False):
    table = Table(cells, cells.mean(0), cells.std(0))
    return dealing.Deal.of(table, np.arange(len(cells)), timed, 0)


def sensors(generator, rho, n_rows=500):
    shocks = generator.normal(size=(n_rows + 500, 8)) * np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], shocks, axis=0)[500:]


@SEEDS
@pytest.mark.parametrize(("count", "size", "noise"), [(9, 50, 0.1), (25, 20, 0.1), (3, 200, 2)])
def test_a_table_sorted_by_group_is_dealt_as_if_shuffled(seed, count, size, noise):
    generator = np.random.default_rng(seed)
    cells = 3 * generator.normal(size=(count, 8)).repeat(size, 0)
    cells += noise * generator.normal(size=cells.shape)
    order = generator.permutation(len(cells))
    np.testing.assert_array_equal(dealt(cells).fold[order], dealt(cells[order]).fold)


@SEEDS
@pytest.mark.parametrize("rho", [0.5, 0.8, 0.95])
def test_a_series_is_dealt_in_stretches_and_counted(seed, rho):
    deal = dealt(sensors(np.random.default_rng(seed), rho, 3000))
    np.testing.assert_array_equal(deal.fold, np.arange(3000) // 1000)
    expected = 3000 * (1 - rho) / (1 + rho)
    assert deal.independent == pytest.approx(expected, rel=0.25)  # 4 standard errors at rho = 0.95


def test_one_slow_sensor_is_not_lost_among_quick_ones():
    generator = np.random.default_rng(0)
    cells = np.c_[sensors(generator, 0.95, 20000)[:, 0], generator.normal(size=(20000, 7))]
    expected = 20000 / ((39 + 7) / 8)
    assert dealt(cells, True).independent == pytest.approx(expected, rel=0.2)  # 4 standard errors


def test_a_drift_that_a_covariate_explains_is_no_series():
    cause = sensors(np.random.default_rng(0), 0.99, 300)[:, :1]
    cells = curve(300)[0] + 30 * (cause - cause.mean())
    table = Table(cells, cells.mean(0), cells.std(0), {"covariates": cause - cause.mean()})
    assert dealt(cells).independent < 15 and not dealing.is_series(table)


def test_time_makes_a_series_even_of_independent_rows():
    deal = dealt(curve(300)[0], timed=True)
    np.testing.assert_array_equal(deal.fold, np.arange(300) // 100)
    assert deal.independent == 300


@SEEDS
def test_near_copies_are_held_out_together_and_learned_once(seed):
    cells = curve(200, seed=seed)[0].repeat(3, 0)
    deal = dealt(cells + 1e-4 * np.random.default_rng(seed).normal(size=cells.shape))
    assert not np.ptp(deal.fold.reshape(200, 3), axis=1).any()
    assert list(deal.copies[deal.mixed]) == [3] * 200 and deal.independent == np.inf


def test_ties_in_a_coarse_table_are_no_copies():
    assert len(dealt(np.random.default_rng(0).integers(3, size=(300, 3)) * 1.0).mixed) == 300


@SEEDS
def test_counters_are_told_from_measurements(seed):
    generator = np.random.default_rng(seed)
    counting = [
        np.arange(300),
        generator.permutation(300),
        1.7e9 + generator.exponential(size=300).cumsum(),
        -(np.arange(300) // 24),
        np.where(generator.random(300) < 0.1, np.nan, np.arange(300) ** 2),
    ]
    others = [np.sort(generator.normal(size=300)), np.arange(300) // 50, generator.random(300)]
    schema = SimpleNamespace(columns=SimpleNamespace(with_levels=[]))
    found = columns.counters(np.column_stack(counting + others), schema)
    assert list(found) == [True] * 5 + [False] * 3


def test_sound_tails_are_left_whole_and_wild_values_are_found():
    generator = np.random.default_rng(0)
    lost = sum(tails.wild_rows(-generator.exponential(size=300)).any() for _ in range(200))
    assert lost <= stats.binom(200, 0.02).ppf(0.9999)
    scores = -np.r_[40, 41, 90, generator.exponential(size=300)]
    assert list(np.flatnonzero(tails.wild_rows(scores))) == [0, 1, 2]
    assert not tails.wild_rows(np.repeat([-1.0, -0.3, 0], [8, 90, 200])).any()
    cells = generator.normal(10, 1, size=(300, 4))
    cells[:, 3] = generator.poisson(0.05, 300)
    cells[[5, 6, 7], [0, 0, 2]] = 100, 30, -10
    assert np.argwhere(tails.wild_cells(cells)).tolist() == [[5, 0], [6, 0], [7, 2]]


def test_few_independent_rows_give_students_prediction_limit():
    scores = stats.norm.ppf(np.arange(1, 1000) / 1000)
    limit = stats.t.ppf(0.01, 14) * np.sqrt(1 + 1 / 15)
    assert Threshold.of(scores, 15).offset(0.01) == pytest.approx(limit, abs=0.01)


@pytest.mark.filterwarnings("ignore:A false_alarm_rate")
def test_too_few_rows_still_give_about_the_rate():
    """The worst of 30 would give 3.2%. With a scale from ten spacings, the exact mean is 1.07%."""
    draws = -np.random.default_rng(0).exponential(size=(400, 30))
    rates = np.exp([Threshold.of(scores, np.inf).offset(0.01) for scores in draws])
    assert abs(rates.mean() - 0.0107) < 4 * stats.sem(rates)
