"""Each likelihood against a dense computation or fine quadrature, with no fitting."""

import numpy as np
import pytest
import torch
from helpers import double
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from pyro_qep.parts import Categorical, Counts, Layer, Ordinal, RowNoise, Rows, SparseMapping
from pyro_qep.parts.likelihoods import covariance
from pyro_qep.parts.likelihoods.frames import ByColumn, Dense, LowRank

GRID = np.linspace(-8, 8, 4001)[:, None, None]
WEIGHTS = stats.norm.pdf(GRID) / stats.norm.pdf(GRID).sum()


def frame(kind):
    scale, gain = (torch.randn(2, 4).double() / 2).exp()
    if kind == "column":
        return ByColumn(scale / scale.log().mean().exp(), gain)
    if kind == "dense":
        matrix = torch.eye(4) + 0.4 * torch.randn(4, 4).double()
        return Dense(matrix / matrix.det().abs() ** 0.25, gain)
    stretch, scale = double([2.0]), scale / (2 * scale.prod()) ** 0.25
    return LowRank(scale, gain, torch.linalg.qr(torch.randn(4, 1).double()).Q, stretch)


def layer_with(kind, X):
    noise = RowNoise(4, 2, kind="auto", floor=0)
    noise.slot.value = frame(kind)
    layer = Layer(SparseMapping(2, 4, n_inducing=len(X), jitter=0), noise)
    layer.mapping.inducing.data = X
    root, signal = (way(torch.eye(4).double()) for way in (noise.frame.color, noise.frame.decode))
    return layer, (root.T @ root * noise.variance()).detach().numpy(), (signal.T @ signal).numpy()


@pytest.mark.parametrize("kind", ["column", "dense", "low rank"])
def test_the_bound_is_the_kronecker_gaussian_when_z_is_x(kind):
    X, Y = torch.randn(6, 2).double(), torch.randn(6, 4).double()
    layer, noise, signal = layer_with(kind, X)
    K = layer.mapping.kernel(X, X).detach().numpy()
    exact = stats.multivariate_normal(cov=np.kron(K, signal) + np.kron(np.eye(6), noise))
    f = layer.natural_step(*layer.at(X, Rows.of(Y)))
    found = layer.likelihood.expected_log_density(f, Rows.of(Y)).sum() - f.inducing.divergence()
    assert found.item() == pytest.approx(exact.logpdf(Y.ravel()))


@pytest.mark.parametrize("kind", ["column", "dense", "low rank"])
def test_gaps_are_marginalised_and_filled_as_in_a_gaussian(kind):
    layer, noise, _ = layer_with(kind, torch.randn(3, 2).double())
    Y, values = torch.randn(2, 5, 4).double()
    Y[[0, 1, 1, 3, 3, 3], [0, 1, 3, 0, 1, 2]] = np.nan
    rows, cells = Rows.of(Y), layer.likelihood
    errors = Y - cells.predictive().signal(values, rows)
    seen_by = cells.see(rows)
    found = cells.log_density(values, rows).detach(), seen_by.fill(errors.nan_to_num())
    for error, density, filled in zip(errors.numpy(), *found, strict=True):
        seen = ~np.isnan(error)
        block = noise[seen][:, seen]
        assert density == pytest.approx(stats.multivariate_normal(cov=block).logpdf(error[seen]))
        np.testing.assert_allclose(
            filled, noise[:, seen] @ np.linalg.solve(block, error[seen]), atol=1e-9
        )


def test_the_spectrum_is_shrunk_but_a_collinear_direction_is_kept():
    rows = np.random.default_rng(0).normal(size=(120, 40)) * np.r_[1e-3, np.ones(39)]
    sample = double(np.linalg.eigvalsh(rows.T @ rows / 120))
    shrunk = covariance.shrink_spectrum(sample, 120)
    assert sample[1:].log().std() > 0.6 and shrunk[1:].log().std() < 0.2
    assert shrunk[0] == pytest.approx(1e-6, rel=0.6)


def moments(seed, shape, most):
    generator = np.random.default_rng(seed)
    return generator.normal(size=shape), generator.uniform(0, most, shape), generator


@given(st.integers(0, 999), st.sampled_from([0.02, 0.3]))
def test_the_counts_bound_lies_just_below_quadrature(seed, most):
    (mean, variance, generator), cells = moments(seed, (4, 3), most), Counts(3)
    y, exposure = generator.poisson(3, (4, 3)), generator.uniform(0.5, 4, 4)
    cells.log_size.data = double([0.0, 1, 3])
    rows, size = Rows.of(double(y), exposure=double(exposure)), np.exp([0, 1, 3])
    rate = exposure[:, None] * np.exp(mean + np.sqrt(variance) * GRID)
    exact = (WEIGHTS * stats.nbinom.logpmf(y, size, size / (size + rate))).sum((0, 2))
    gap = exact - cells.expect(double(mean), double(variance), rows).detach().numpy()
    assert gap.min() > -1e-9 and gap.max() < 3 * most**2


def test_the_counts_gradient():
    (mean, variance, generator), cells = moments(0, (4, 3), 1e-3), Counts(3)
    rows = Rows.of(double(generator.poisson(3, (4, 3))))
    given = double(mean).requires_grad_(), double(variance).requires_grad_(), *cells.parameters()
    assert torch.autograd.gradcheck(
        lambda m, v, *_: cells.expect(m, v, rows), given, atol=1e-4, check_undefined_grad=False
    )


@given(st.integers(0, 999))
def test_the_probit_matches_quadrature(seed):
    (mean, variance, generator), cells = moments(seed, (5, 2), 1.0), Ordinal([2, 4])
    y = np.c_[generator.integers(2, size=5), generator.integers(4, size=5)]
    cuts = np.sqrt(2) * stats.norm.ppf([[0, 0.5, 1, 1, 1], [0, 0.25, 0.5, 0.75, 1]])
    low, high = (cuts[[0, 1], y + end] - mean - np.sqrt(variance) * GRID for end in (0, 1))
    chance = np.where(
        low > 0, stats.norm.sf(low) - stats.norm.sf(high), special.ndtr(high) - special.ndtr(low)
    )
    found = cells.expect(double(mean), double(variance), Rows.of(double(y))).detach()
    np.testing.assert_allclose(found, (WEIGHTS * np.log(chance)).sum((0, 2)), atol=1e-4)
    chances = cells.probabilities(double(mean), double(variance)).detach().numpy()
    np.testing.assert_allclose(
        np.take_along_axis(chances, y[..., None], 2)[..., 0], (WEIGHTS * chance).sum(0)
    )


def test_the_softmax_lies_just_below_monte_carlo():
    (mean, variance, generator), cells = moments(0, (6, 5), 0.5), Categorical([2, 3])
    y = np.c_[generator.integers(2, size=6), generator.integers(3, size=6)]
    f = mean + np.sqrt(variance) * generator.normal(size=(100_000, 6, 5))
    logs = [special.log_softmax(part, -1) for part in np.split(f, [2], -1)]
    exact = sum(part.mean(0)[range(6), codes] for part, codes in zip(logs, y.T, strict=True))
    gap = exact - cells.expect(double(mean), double(variance), Rows.of(double(y))).detach().numpy()
    assert gap.min() > -0.006 and gap.max() < 0.05
    chances = cells.probabilities(double(mean), double(variance)).detach()
    np.testing.assert_allclose(chances[:, 1], np.exp(logs[1]).mean(0), atol=0.025)
