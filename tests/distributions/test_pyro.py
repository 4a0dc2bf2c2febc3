"""Whole runs of inference, against known answers."""

from contextlib import nullcontext

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import assert_mean, double
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide

from pyro_qep import (
    MultivariateQExponential,
    QExponential,
    QExponentialReparam,
)


def prior():
    with pyro.plate("five", 5):
        return pyro.sample("u", QExponential(0.0, 1.0, 1.0))


def chain(model, count=300):
    sampler = MCMC(NUTS(model, max_tree_depth=3), count, 60, disable_progbar=True)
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
    draws = chain(model, 400)
    assert_mean(draws["u"], np.average(u, weights=weights))
    assert_mean(draws["u"] ** 2, np.average(u**2, weights=weights))
    assert_mean(draws["scale"], np.average(np.exp(t / 2), weights=weights))


def test_reparam_with_sampled_location_and_q():
    @poutine.reparam(config={"u": QExponentialReparam()})
    def model():
        loc, q = pyro.sample("loc", dist.Normal(0.0, 1.0)), pyro.sample("q", dist.Uniform(1.0, 2.0))
        with pyro.plate("three", 3):
            pyro.sample("u", QExponential(loc, 1.0, q, "unit"))

    draws = chain(model, 200)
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


@pytest.mark.parametrize("q", [1.0, 2.0])
@pytest.mark.parametrize("moving", ["loc", "q"])
def test_nuts_refuses_a_spike_that_moves(moving, q):
    def model():
        shift = pyro.sample("shift", dist.Uniform(0.0, 1.0))
        law = QExponential(shift, 1.0, q) if moving == "loc" else QExponential(0.0, 1.0, q + shift)
        pyro.sample("u", law.expand([2]).to_event(1))

    sampler = MCMC(NUTS(model, max_tree_depth=1), 2, 2, disable_progbar=True)
    if (moving, q) == ("loc", 2):
        return sampler.run()
    with pytest.raises(ValueError, match="QExponentialReparam"):
        sampler.run()


@pytest.mark.parametrize("event", [False, True])
@pytest.mark.parametrize(
    "kind", [autoguide.AutoNormal, autoguide.AutoDelta, autoguide.AutoNormalMessenger]
)
def test_each_subsampled_row_sits_at_its_own_data(kind, event):
    loc = torch.linspace(-2, 2, 12).view(6, 2)
    data = loc + torch.tensor([0.7, -0.7])

    def model(size=3):
        with pyro.plate("rows", 6, subsample_size=size, dim=-1 if event else -2) as i:
            law = QExponential(loc[i], 1.0, 1.2 if kind is not autoguide.AutoDelta else 2.0)
            with nullcontext() if event else pyro.plate("columns", 2, dim=-1):
                u = pyro.sample("u", law.to_event(int(event)))
                pyro.sample("y", dist.Normal(u, 0.1).to_event(int(event)), obs=data[i])

    guide = kind(model)
    svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.3, "lrd": 0.985}), Trace_ELBO())
    for _ in range(250):
        svi.step()
    median = pyro.param("AutoDelta.u") if kind is autoguide.AutoDelta else guide.median(6)["u"]
    torch.testing.assert_close(median, data, atol=0.12, rtol=0)


def test_subsampled_rows_with_one_loc_keep_the_radial_map():
    def model():
        with pyro.plate("rows", 9, subsample_size=3):
            pyro.sample("u", QExponential(torch.ones(3), 2.0, 1.0))

    guide = autoguide.AutoNormal(model, init_scale=1.0)
    assert Trace_ELBO().loss(model, guide) == pytest.approx(0, abs=0.02)  # The guide is the prior.
    assert guide.median()["u"].tolist() == pytest.approx([1] * 9)


def test_a_guide_set_up_on_all_rows_refuses_a_minibatch():
    def rows(i):
        return pyro.plate("rows", 4, subsample=i)

    def model(i):
        with rows(i):
            pyro.sample("u", QExponential(i.float(), 1.0, 1.0))

    guide = autoguide.AutoNormal(model, create_plates=rows)
    guide(torch.arange(4))
    for size in (1, 2):
        with pytest.raises(ValueError, match="QExponentialReparam"):
            guide(torch.arange(size))


@pytest.mark.parametrize("name", ["Normal", "MultivariateNormal", "Structured", "Gaussian"])
def test_a_guide_means_the_same_after_a_reload(name, tmp_path):
    kind = getattr(autoguide, f"Auto{name}")

    def model():
        scale = pyro.param("scale", torch.tensor(1.0), constraint=dist.constraints.positive)
        u = pyro.sample("u", QExponential(pyro.sample("loc", dist.Normal(0.0, 1.0)), scale, 1.5))
        pyro.sample("y", dist.Normal(u, 0.1), obs=torch.tensor(5.0))

    guide = kind(model)
    train(model, guide, 10)
    pyro.get_param_store().save(tmp_path / "store")
    before = guide.median()
    pyro.clear_param_store()
    pyro.get_param_store().load(tmp_path / "store")
    guide = kind(model)
    Predictive(model, guide=guide, num_samples=1)()
    torch.testing.assert_close(guide.median(), before)
