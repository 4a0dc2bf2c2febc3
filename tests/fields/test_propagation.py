"""The sparse solves and expectation propagation, against dense algebra, Kalman and quadrature."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, stats

from pyro_qep import smooth
from pyro_qep.fields import Beliefs, Field, Increments, Sites, differences

# A component stands for variances within half a unit of its log, so that what it leaves out is of
# second order: h^2 / 24 at h = 1, or 4% of a variance.
COARSE = 0.04


@given(st.integers(2, 70), st.floats(0.3, 3), st.integers(1, 3), st.integers(0, 99))
def test_any_graph_has_the_dense_moments(size, density, n_axes, seed):
    generator = np.random.default_rng(seed)
    first = generator.integers(size, size=1 + int(density * size))
    pairs = np.c_[first, (first + generator.integers(1, size, len(first))) % size]
    spans = generator.uniform(0.5, 2, len(pairs))
    nodes, edges = (
        Sites(*generator.uniform(0.1, 9, (2, count, n_axes))) for count in (size, len(pairs))
    )
    found = Field(differences(pairs, size), spans, n_axes).posterior(nodes, edges)
    steps = (np.eye(size)[pairs[:, 1]] - np.eye(size)[pairs[:, 0]]) / np.sqrt(spans)[:, None]
    precision = np.diag(nodes.precision[:, -1]) + steps.T * edges.precision[:, -1] @ steps
    covariance = np.linalg.inv(precision)
    mean = covariance @ (nodes.shift[:, -1] + steps.T @ edges.shift[:, -1])
    np.testing.assert_allclose(found.nodes.mean[:, -1], mean, atol=1e-9)
    np.testing.assert_allclose(found.nodes.variance[:, -1], np.diag(covariance))
    np.testing.assert_allclose(
        found.increments.variance[:, -1], np.diag(steps @ covariance @ steps.T)
    )


def test_a_dense_graph_is_refused(monkeypatch):
    monkeypatch.setattr("pyro_qep.fields.factor.MOST_ENTRIES", 2000)
    with pytest.raises(ValueError, match="too densely knit"):
        smooth(np.arange(50.0), edges=np.transpose(sparse.triu(np.ones((50, 50)), 1).nonzero()))


def points(q, scale, size, count):
    """A grid over the standard normal, pushed along its radius, and its weights."""
    z = np.stack(np.meshgrid(*[np.linspace(-6, 6, count)] * size), -1).reshape(-1, size)
    squares = (z**2).sum(1)
    weights = np.exp(-squares / 2)
    return scale * z * squares[:, None] ** (1 / q - 0.5), weights / weights.sum()


@pytest.mark.parametrize(("q", "scale"), [(0.2, 1e-3), (0.5, 0.1), (1, 0.3), (1.8, 0.5), (2, 1)])
@pytest.mark.parametrize("centre", [[0.1], [0.9], [2.0], [0.9, -0.3]])
def test_tilted_moments_match_quadrature(q, scale, centre):
    size = len(centre)
    x, weights = points(q, scale, size, 20_000 if size == 1 else 600)
    precision = np.array([[9.0, 2.0][:size]])
    cavity = Sites(precision, precision * centre)
    weights = weights * np.exp((cavity.shift * x - precision * x**2 / 2).sum(1))
    mean = np.average(x, 0, weights)
    variance = np.average((x - mean) ** 2, 0, weights)
    law = Increments(q, np.log(scale), 1e6, size)
    evidence, found = law.moments(cavity)
    assert abs(evidence[0] - np.log(weights.sum())) < COARSE
    assert (abs(found.mean[0] - mean) < COARSE * np.sqrt(variance)).all()
    np.testing.assert_allclose(found.variance[0], variance, rtol=COARSE)
    beyond = np.average((abs(x) > 0.5).any(1), 0, weights)
    assert abs(law.beyond(cavity, np.full((1, size), 0.5))[0] - beyond) < COARSE


def settled(field, nodes, law):
    start = Beliefs.start(law, field.n_increments, 1.0)
    beliefs = Beliefs(law, start.sites, False)
    for _ in range(45):  # Each halves what is left of the error.
        beliefs = beliefs.swept(posterior := field.posterior(nodes, beliefs.sites), 0.5)
    return posterior.nodes


@pytest.mark.parametrize("q", [0.3, 1])
def test_three_nodes_match_quadrature(q):
    """Expectation propagation is an approximation here; a tenth of a deviation is what we ask."""
    y, noise, scale = np.array([0.0, 0.2, 2.0]), 0.3, 0.1
    steps, weights = points(q, scale, 1, 1000)
    paths = np.stack(np.broadcast_arrays(0, steps, steps + steps.T), -1).reshape(-1, 3)
    paths = paths + (y - paths).mean(1, keepdims=True)  # The level is integrated exactly.
    weights = np.outer(weights, weights).ravel() * np.exp(-((y - paths) ** 2).sum(1) / 2 / noise**2)
    mean = np.average(paths, 0, weights)
    std = np.sqrt(np.average((paths - mean) ** 2, 0, weights) + noise**2 / 3)
    field = Field(differences(np.array([[0, 1], [1, 2]]), 3), np.ones(2))
    nodes = Sites(np.full((3, 1), noise**-2), y[:, None] / noise**2)
    found = settled(field, nodes, Increments(q, np.log(scale), 1e6))
    assert (abs(found.mean[:, 0] - mean) < 0.1 * std).all()
    np.testing.assert_allclose(np.sqrt(found.variance[:, 0]), std, rtol=0.1)


def kalman(y, time, rate, noise):
    """A local level from a diffuse start: smoothed means and variances, and the log evidence."""
    means, variances, evidence = [y[0]], [noise**2], 0
    for value, gap in zip(y[1:], np.diff(time), strict=True):
        mean, variance = means[-1], variances[-1] + rate * gap
        if not np.isnan(value):
            total = variance + noise**2
            evidence -= (np.log(total) + (value - mean) ** 2 / total) / 2
            mean, variance = mean + variance / total * (value - mean), variance * noise**2 / total
        means.append(mean), variances.append(variance)
    for t in range(len(y) - 2, -1, -1):
        ahead = variances[t] + rate * (time[t + 1] - time[t])
        gain = variances[t] / ahead
        means[t] += gain * (means[t + 1] - means[t])
        variances[t] += gain**2 * (variances[t + 1] - ahead)
    return np.array(means), np.array(variances), evidence


@pytest.fixture(scope="module")
def level():
    generator = np.random.default_rng(0)
    gaps = generator.uniform(0.3, 2, 150)
    y = np.cumsum(0.3 * np.sqrt(gaps) * generator.normal(size=150)) + generator.normal(0, 0.5, 150)
    y[40:48] = y[-5:] = np.nan
    return y, gaps.cumsum()


def test_q_2_is_the_kalman_smoother(level):
    y, time = level
    field = Field(differences(np.arange(149)[:, None] + [0, 1], 150), np.diff(time))
    nodes = Sites(4.0 * np.isfinite(y)[:, None], 4 * np.nan_to_num(y)[:, None])
    found = settled(field, nodes, Increments(2, np.log(0.3), 1e6))
    mean, variance, _ = kalman(y, time, 0.09, 0.5)
    np.testing.assert_allclose(found.mean[:, 0], mean, atol=1e-6)
    np.testing.assert_allclose(found.variance[:, 0], variance, rtol=1e-6)


def test_smooth_learns_the_kalman_filters_likeliest_scale_and_noise(level):
    """Sweeps stop at moves of 0.01 deviations, and what is left is under ten such moves."""
    y, time = level
    best = optimize.minimize(lambda logs: -kalman(y, time, *np.exp(logs))[2], [-2, -1]).x
    mean, variance, _ = kalman(y, time, *np.exp(best))
    found = smooth(y, time=time, q=2)
    assert (abs(found.mean - mean) < 0.1 * np.sqrt(variance)).all()
    np.testing.assert_allclose(found.std, np.sqrt(variance), rtol=0.1)


def test_a_count_on_its_own_has_its_gamma_posterior():
    """Under a flat prior on the log rate. The bounds are twice the terms of order 1 / count."""
    counts, exposure = [3, 5, 4, 60], [1, 1, 1, 4]
    found = smooth(counts, edges=[[0, 1], [1, 2]], likelihood="counts", exposure=exposure)
    law = stats.gamma(60, scale=1 / 4)
    np.testing.assert_allclose([found.mean[3], found.std[3]], [law.mean(), law.std()], rtol=2 / 60)
