"""The local rank, on shapes whose dimension is known, and as the estimator gives it."""

import dimensions
import numpy as np
import pytest
from helpers import quick
from hypothesis import given
from hypothesis import strategies as st

from pyro_qep.jobs.dimension import dimension, fills, local_ranks

SHAPES = [("helix", 1), ("torus", 2), ("Swiss roll", 2), ("sphere", 3), ("factors", 5)]


@given(st.sampled_from(SHAPES), st.integers(0, 999))
def test_noise_that_an_axis_follows_is_no_dimension(shape, seed):
    generator = np.random.default_rng(seed)
    points = dimensions.points(*shape, 400, generator)
    points = np.pad(30 * points / points.std(0).max(), ((0, 0), (0, 3)))
    ranks = local_ranks(points + generator.normal(size=points.shape), 10)
    assert ranks[0, 1] == shape[1]
    assert ranks.min() <= shape[1] <= ranks.max()


def test_a_weak_factor_fills_its_axis_and_a_surface_does_not():
    generator = np.random.default_rng(0)
    assert fills(generator.normal(size=(400, 3)) * [30, 20, 1])
    assert not fills(dimensions.points("torus", 2, 400, generator))


def test_clumps_no_wider_than_the_noise_are_points():
    generator = np.random.default_rng(0)
    clumps = np.repeat(20 * np.eye(3), 100, 0) + 0.8 * generator.normal(size=(300, 3))
    assert local_ranks(clumps, 3)[0, 1] == 0


def test_a_circle_has_one_dimension_in_two_axes():
    generator = np.random.default_rng(0)
    table = dimensions.points("circle", 1, 150, generator) @ generator.normal(size=(2, 10))
    lvm = quick(table + 0.05 * generator.normal(size=table.shape))
    assert (lvm.dimension_, lvm.dimension_range_, lvm.axis_kinds_) == (1, (1, 1), ["active"] * 2)


def test_the_range_is_open_where_n_components_limits_it():
    generator = np.random.default_rng(0)
    table = generator.normal(size=(150, 4)) @ generator.normal(size=(4, 20))
    lvm = quick(table + 0.1 * generator.normal(size=table.shape), max_iter=60)
    assert (lvm.dimension_, lvm.dimension_range_) == (2, (2, 20))
    assert "n_components limits it" in str(dimension(lvm._fit))


@pytest.mark.parametrize("n_columns", [3, 8])
def test_noise_has_none_and_cannot_be_told_from_a_ball(n_columns):
    lvm = quick(np.random.default_rng(0).normal(size=(200, n_columns)), noise="shared")
    assert (lvm.dimension_, lvm.dimension_range_) == (0, (0, n_columns))
