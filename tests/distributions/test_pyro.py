"""The distributions inside Pyro's own machinery."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import assert_mean, double
from pyro import poutine
from pyro.contrib import gp
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, TraceMeanField_ELBO, autoguide
from scipy import stats

from pyro_qep import (
    MultivariateQExponential,
    QExponential,
    QExponentialProcess,
    QExponentialReparam,
)
from pyro_qep.kernels import RBF


def prior():
    with pyro.plate("five", 5):
        return pyro.sample("u", QExponential(0.0, 1.0, 1.0))


def chain(model, count=500):
    sampler = MCMC(NUTS(model, max_tree_depth=4), count, 100, disable_progbar=True)
    sampler.run()
    return sampler.get_samples()


def train(model, guide, steps=200, loss=Trace_ELBO):
    loss = loss(num_particles=32, vectorize_particles=True, max_plate_nesting=1)
    svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.05 ** (1 / steps)}), loss)
    for _ in range(steps):
        svi.step()


def test_stock_nuts_on_a_spiked_prior():
    draws = chain(prior)["u"]
    assert_mean(draws.square().mean(1), 3)
    assert_mean(draws.abs().mean(1), 1)


@pytest.mark.parametrize("loss", [Trace_ELBO, TraceMeanField_ELBO])
@pytest.mark.parametrize(
    "kind",
    [
        autoguide.AutoNormal,
        autoguide.AutoDiagonalNormal,
        autoguide.AutoMultivariateNormal,
        autoguide.AutoLowRankMultivariateNormal,
    ],
)
@pytest.mark.filterwarnings("ignore:Failed to verify mean field")
def test_autoguides_on_a_spiked_prior(kind, loss):
    guide = kind(prior)
    train(prior, guide, 400 if "LowRank" in kind.__name__ else 120, loss)
    draws = Predictive(prior, guide=guide, num_samples=8000, parallel=True)()["u"]
    assert draws.var() == pytest.approx(3, rel=0.15)


def test_mean_field_loss_keeps_the_jacobian_under_to_event():
    def model():
        pyro.sample("u", QExponential(torch.zeros(3), 1.0, 1.0).to_event(1))

    guide = autoguide.AutoNormal(model)
    train(model, guide, 120, TraceMeanField_ELBO)
    assert guide.scales.u.tolist() == pytest.approx([1, 1, 1], abs=0.1)


def test_autonormal_on_a_vector():
    law = MultivariateQExponential(double([1, 2]), double([[1, 0], [0.8, 0.6]]), 1.0)

    def model():
        pyro.sample("u", law)

    guide = autoguide.AutoNormal(model)
    train(model, guide)
    draws = Predictive(model, guide=guide, num_samples=20000, parallel=True)()["u"]
    torch.testing.assert_close(
        draws.reshape(-1, 2).T.cov(), law.covariance_matrix, rtol=0.15, atol=0
    )


def test_nuts_with_a_sampled_scale_matches_quadrature():
    def model():
        scale = pyro.sample("scale", dist.LogNormal(0.0, 0.5))
        u = pyro.sample("u", QExponential(0.0, scale, 1.0))
        pyro.sample("y", dist.Normal(u, 1.0), obs=torch.tensor(2.0))

    z, t = np.meshgrid(np.linspace(-6, 6, 600), np.linspace(-6, 6, 200))
    u = np.exp(t / 2) * z * np.abs(z)
    weights = np.exp(-(z**2 + t**2 + (u - 2) ** 2) / 2)
    draws = chain(model, 1000)
    assert_mean(draws["u"], np.average(u, weights=weights))
    assert_mean(draws["u"] ** 2, np.average(u**2, weights=weights))
    assert_mean(draws["scale"], np.average(np.exp(t / 2), weights=weights))


def test_reparam_with_sampled_location_and_q():
    @poutine.reparam(config={"u": QExponentialReparam()})
    def model():
        loc, q = pyro.sample("loc", dist.Normal(0.0, 1.0)), pyro.sample("q", dist.Uniform(1.0, 2.0))
        with pyro.plate("three", 3):
            pyro.sample("u", QExponential(loc, 1.0, q, "unit"))

    draws = chain(model, 400)
    u = Predictive(model, draws, return_sites=["u"], parallel=True)()["u"]
    assert_mean(u.square().mean(-1).flatten(), 2)
    assert_mean(draws["q"], 1.5)


def test_q_as_a_parameter_under_a_mask():
    data = QExponential(0.0, 1.0, 1.2).sample((2000,))
    seen = torch.arange(2000) < 1500

    def model():
        q = pyro.param("q", torch.tensor(2.0), constraint=dist.constraints.positive)
        with pyro.plate("rows", 2000):
            pyro.sample("y", QExponential(0.0, 1.0, q).mask(seen), obs=data.where(seen, 0))

    svi = SVI(model, lambda: None, pyro.optim.Adam({"lr": 0.03}), Trace_ELBO())
    for _ in range(120):
        svi.step()
    assert pyro.param("q").item() == pytest.approx(1.2, abs=0.1)


@pytest.mark.parametrize("kernel", [RBF(1), gp.kernels.RBF(1)])
def test_the_process_is_a_gp_at_two(kernel):
    inputs = double([0, 0.7, 2])
    values = torch.randn(3, 2).double()
    gaussian = stats.multivariate_normal(cov=np.exp(-((inputs[:, None] - inputs).numpy() ** 2) / 2))
    process = QExponentialProcess(kernel, 2.0, jitter=1e-12)
    assert process(inputs).log_prob(values[:, 0]).item() == pytest.approx(
        gaussian.logpdf(values[:, 0])
    )
    assert process(inputs, 2).log_prob(values).item() == pytest.approx(
        gaussian.logpdf(values.T).sum()
    )


def test_the_process_has_the_scaled_radius():
    inputs = double([0, 0.7, 2])
    draws = QExponentialProcess(RBF(1), 1.0)(inputs, 2).sample((3000,)) * 6**0.5
    r = (draws * torch.linalg.solve(RBF(1)(inputs[:, None]).detach(), draws)).sum((1, 2))
    assert stats.kstest(r.sqrt(), stats.chi2(6).cdf).pvalue > 1e-3
