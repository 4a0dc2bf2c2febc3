import math

import mpmath
import numpy as np
import pytest
import torch
from helpers import double
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from pyro_qep import MultivariateQExponential, QExponential
from pyro_qep.distributions.mixture import ScaleMixture


def test_known_values():
    assert QExponential(0.0, 1.0, 1.0).variance == pytest.approx(3)
    assert MultivariateQExponential(0.0, torch.eye(10), 1.0).variance[0] == pytest.approx(12)
    assert MultivariateQExponential(0.0, torch.eye(3), 1.5).entropy() == pytest.approx(
        4.909, abs=1e-3
    )
    plain, scaled = (
        MultivariateQExponential(0.0, torch.eye(4), 1.0, s) for s in ("none", "process")
    )
    torch.testing.assert_close(scaled.covariance_matrix, plain.covariance_matrix / 4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("q", [0.05, 1.0, 10.0])
@pytest.mark.parametrize("d", [1, 1000, 10**6])
def test_extremes_against_arbitrary_precision(d, q, dtype):
    ones = torch.ones(d, dtype=dtype)
    law = MultivariateQExponential(0 * ones, q=q, scaling="unit", scale_diag=ones)
    with mpmath.workdps(50):
        q, half = mpmath.mpf(law.q.item()), mpmath.mpf(d) / 2
        v = 2 ** (2 / q) * mpmath.gamma(half + 2 / q) / (d * mpmath.gamma(half))
        r, constant = v * d / 4, half * mpmath.log(2 * mpmath.pi / v)
        density = (
            mpmath.log(q / 2) - constant + (q / 2 - 1) * half * mpmath.log(r) - r ** (q / 2) / 2
        )
        entropy = (
            constant
            + half
            + mpmath.log(2 / q)
            + d * (1 / q - 0.5) * (mpmath.log(2) + mpmath.digamma(half))
        )
    tolerance = 1e-5 if dtype == torch.float32 else 1e-8
    assert law.log_prob(ones / 2).dtype == dtype
    assert law.log_prob(ones / 2).item() == pytest.approx(float(density), rel=tolerance)
    assert law.entropy().item() == pytest.approx(float(entropy), rel=tolerance)


@given(st.floats(0.3, 8), st.floats(0.01, 0.99), st.sampled_from(["none", "unit"]))
def test_icdf_inverts_cdf(q, p, scaling):
    law = QExponential(double(0), 2.0, q, scaling)
    assert law.cdf(law.icdf(double(p))).item() == pytest.approx(p, abs=1e-9)


def test_cdf_integrates_the_density():
    law = QExponential(double(1), 2.0, 0.7)
    area = integrate.quad(lambda x: law.log_prob(double(x)).exp().item(), 1.5, 9)[0]
    assert law.cdf(double(9)) - law.cdf(double(1.5)) == pytest.approx(area)
    assert law.cdf(double([-math.inf, 1, math.inf])).tolist() == [0, 0.5, 1]
    assert law.icdf(double([0, 0.5, 1])).tolist() == [-math.inf, 1, math.inf]


@pytest.mark.filterwarnings("ignore:loc is sampled")
@pytest.mark.parametrize("q", [0.5, 2.0, 3.0])
def test_no_nan_gradient_at_loc(q):
    loc, q = double(1).requires_grad_(), double(q).requires_grad_()
    QExponential(loc, 1.0, q).log_prob(double([1, 2])).sum().backward()
    assert loc.grad.isfinite() and q.grad.isfinite()


@pytest.mark.parametrize(
    "make",
    [
        lambda: QExponential(0.0, -1.0, 1.0),
        lambda: QExponential(0.0, 1.0, 0.0),
        lambda: QExponential(math.nan, 1.0, 1.0),
        lambda: QExponential(0.0, 1.0, 1.0, "other"),
        lambda: QExponential(0.0, 1.0, 1.0).log_prob(torch.tensor(math.nan)),
        lambda: MultivariateQExponential(torch.zeros(2), q=1.0),
        lambda: MultivariateQExponential(torch.zeros(3), torch.eye(2), 1.0),
        lambda: MultivariateQExponential(torch.zeros(2), torch.ones(2, 2), 1.0),
        lambda: MultivariateQExponential(torch.zeros(2), q=1.0, scale_matrix=-torch.eye(2)),
    ],
)
def test_invalid_arguments(make):
    with pytest.raises(ValueError):
        make()


def test_no_gaussian_kl_is_inherited():
    law = MultivariateQExponential(torch.zeros(2), torch.eye(2), 1.0)
    with pytest.raises(NotImplementedError):
        torch.distributions.kl_divergence(law, law)


@pytest.mark.parametrize(("d", "q"), [(1, 1.0), (5, 1.5), (5, 0.4), (12, 1.95)])
def test_the_scale_mixture_is_the_q_exponential(d, q):
    axes = [np.linspace(-16, 14, 91), np.linspace(-12, 48, 181), np.linspace(-12, 3, 91)]
    log_precision, log_density, _ = ScaleMixture(d, q)(np.reshape(np.meshgrid(*axes), (3, -1)))
    weights = special.softmax(log_density)
    kept = weights > 1e-10
    log_v = 2 / q * math.log(2) + math.lgamma(d / 2 + 2 / q) - math.lgamma(d / 2) - math.log(d)
    for p in (0.1, 0.5, 0.9):
        r = stats.chi2.ppf(p, d) ** (2 / q) / math.exp(log_v)
        mixed = weights[kept] @ stats.chi2.cdf(r * np.exp(log_precision[kept]), d)
        assert mixed == pytest.approx(p, abs=3e-3)
