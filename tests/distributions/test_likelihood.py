"""The family as the law of observed values: bounded densities, tails and modes."""

import math
import warnings

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import assert_mean, double
from pyro.infer import MCMC, NUTS
from scipy import integrate, stats

from pyro_qep import MultivariateQExponential, QExponential, QExponentialProcess, kernels
from pyro_qep.distributions import MatrixQExponential

TRIL = double([[1.2, 0], [0.5, 0.8]])


@pytest.mark.parametrize("q", [0.3, 1.5, 3.0])
def test_the_bounded_density_integrates_to_its_cdf(q):
    law = QExponential(double(1), 2.0, q, "unit").with_resolution(0.1)
    grid = 1 + 0.1 * np.sinh(np.linspace(-4, 6, 2001))
    area = integrate.simpson(law.log_prob(double(grid)).exp(), x=grid)
    assert area == pytest.approx(law.cdf(double(grid[[0, -1]])).diff().item(), abs=1e-7)
    assert law.cdf(double([-math.inf, 1, math.inf])).tolist() == [0, 0.5, 1]
    assert law.log_prob(double(math.inf)) == -math.inf


def test_the_bounded_density_of_vectors_integrates_to_one():
    law = MultivariateQExponential(0.0, TRIL, 1.0, "unit").with_resolution(0.2)
    u = torch.linspace(-6, 6, 121, dtype=torch.float64)
    points, widths = torch.cartesian_prod(u, u), torch.cartesian_prod(u, u).cosh() * 0.2 * 0.1
    assert law.log_prob(0.2 * points.sinh()).exp() @ widths.prod(1) == pytest.approx(1, abs=1e-6)


def test_the_bounded_law_is_the_gaussian_at_two_and_the_plain_law_far_out():
    values = double([[0, 0], [1, -2]])
    law = MultivariateQExponential(0.0, TRIL, 2.0).with_resolution(0.5)
    gaussian = dist.MultivariateNormal(values[0], scale_tril=TRIL)
    torch.testing.assert_close(law.log_prob(values), gaussian.log_prob(values))
    plain = MatrixQExponential(0 * TRIL, 0.7, "unit", scale_tril=TRIL)
    torch.testing.assert_close(plain.with_resolution(1e-5).log_prob(values), plain.log_prob(values))


def test_bounded_draws_invert_the_cdf():
    q, resolution = double([0.05, 0.3, 1, 2, 4, 10])[:, None], double([1e-8, 1e-3, 0.1, 10])
    law = QExponential(double(0), 2.0, q, "unit").with_resolution(resolution)
    torch.manual_seed(0)
    z = torch.empty(200, 6, 4, dtype=torch.float64).normal_()
    torch.manual_seed(0)
    torch.testing.assert_close(law.cdf(law.sample((200,))), torch.special.ndtr(z))


def test_bounded_gradients():
    def run(loc, scale, q, resolution):
        torch.manual_seed(0)
        law = QExponential(loc, scale, q, "unit").with_resolution(resolution).expand((2,))
        return law.rsample(), law.log_prob(double([1, 3])), law.log_survival(double([1, 3]))

    torch.autograd.gradcheck(run, [double(x).requires_grad_() for x in (1, 2, 0.8, 0.3)])
    with pytest.raises(ValueError, match="resolution"):
        QExponential(0.0, 1.0, 1.0).with_resolution(0.0)


def test_robust_regression_against_quadrature():
    x = torch.linspace(-1, 1, 100, dtype=torch.float64)
    y = QExponential(1 + 2 * x, 0.5, 1.5, "unit").sample()

    def law(a):
        return QExponential(a + 2 * x, 0.5, 1.5, "unit").with_resolution(0.05)

    def model():
        a = pyro.sample("a", dist.Normal(double(0), 2.0))
        with pyro.plate("rows", len(x)):
            pyro.sample("y", law(a), obs=y)

    mcmc = MCMC(NUTS(model), 250, 30, initial_params={"a": double(1)}, disable_progbar=True)
    mcmc.run()
    grid = torch.linspace(0, 2, 1001, dtype=torch.float64)
    weights = (law(grid[:, None]).log_prob(y).sum(1) - grid**2 / 8).softmax(0)
    assert_mean(mcmc.get_samples()["a"], weights @ grid)


def test_an_observed_spike_that_moves_is_warned_of():
    loc, data = torch.zeros(2, requires_grad=True), torch.ones(5, 2)
    vectors = MultivariateQExponential(loc, torch.eye(2), 1.0)
    for law in (QExponential(loc, 1.0, 1.5), vectors):
        with pytest.warns(UserWarning, match="with_resolution"):
            law.log_prob(data)
    with warnings.catch_warnings(action="error"):
        vectors.log_prob(data[0]), vectors.log_prob(vectors.rsample((5,)))
        QExponential(loc, 1.0, 2.0).log_prob(data)
        QExponential(0.0, loc.exp(), 1.0).log_prob(data)


@pytest.mark.parametrize("method", ["cdf", "icdf"])
def test_gradients_at_loc_are_the_gaussians(method):
    inputs = [double(x).requires_grad_() for x in (0.5, 2, 0.5)]
    laws = QExponential(*inputs[:2], 2.0), dist.Normal(*inputs[:2])
    ours, normal = (torch.autograd.grad(getattr(law, method)(inputs[2]), inputs) for law in laws)
    torch.testing.assert_close(ours, normal)


@pytest.mark.parametrize("q", [1.0, 2.0])
def test_far_tails_in_float32(q):
    loc, values = torch.zeros(3, requires_grad=True), np.array([0.5, 30, 1e4])
    law, z = QExponential(loc, 1.0, q), values ** (q / 2)
    upper, lower = law.log_survival(torch.tensor(values)), law.log_cdf(-torch.tensor(values))
    assert upper.dtype == torch.float32
    np.testing.assert_allclose([upper.tolist(), lower.tolist()], [stats.norm.logsf(z)] * 2, 1e-6)
    hazard = np.exp(stats.norm.logpdf(z) - stats.norm.logsf(z)) * q / 2 * z / values
    np.testing.assert_allclose(torch.autograd.grad(upper.sum(), loc)[0], hazard, 1e-5)


def test_modes():
    law = MultivariateQExponential(double([1, 2]), TRIL, double([1, 2, 3]))
    np.testing.assert_array_equal(law.mode, [[1, 2], [1, 2], [np.nan] * 2])
    grid = torch.linspace(-3, 3, 601, dtype=torch.float64)[:, None]
    for q, given in ((1.0, 0.1), (4.0, 0.1), (4.0, 3.0)):
        process = QExponentialProcess(kernels.RBF(1), q)
        law = process.conditional(double([0]), double([given]), double([2]))
        peak = grid[law.log_prob(law.mean + grid).argmax()].abs()
        assert law.mode.isnan() if peak > 0.005 else law.mode == law.mean


def test_the_default_resolution_gives_intervals_that_cover():
    """By quadrature over location and scale, on Student-t noise. Coverage has an error of 3%."""
    y = torch.tensor(np.random.default_rng(0).standard_t(3, (100, 1, 1, 40)), dtype=torch.float32)
    loc, scale = torch.linspace(-1, 1, 40)[:, None, None], torch.logspace(-0.5, 0.6, 10)[:, None]
    covered = []
    for resolution in (None, 0.1):
        law = QExponential(loc, scale, 1.0, "unit").with_resolution(resolution)
        below = law.log_prob(y).sum(-1).logsumexp(-1).softmax(-1)[:, :20].sum(-1)
        covered.append(((below - 0.5).abs() < 0.45).double().mean())
    assert covered[0] > 0.8 > covered[1]


def test_the_default_resolution_is_the_same_law_in_any_scaling():
    unit = MultivariateQExponential(0.0, TRIL * 2, 1.0, "unit")  # v(2, 1) = 4
    plain = MultivariateQExponential(0.0, TRIL, 1.0)
    torch.testing.assert_close(*(law.with_resolution().log_prob(TRIL) for law in (unit, plain)))
