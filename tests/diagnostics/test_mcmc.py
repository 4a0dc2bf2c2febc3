"""A user's own NUTS run, as ArviZ data."""

import arviz
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import MCMC, NUTS
from scipy import stats

from pyro_qep import QExponential, QExponentialReparam, mcmc_to_arviz

Y = torch.tensor([0.3, -0.2, 1.1, 0.6])


@pyro.poutine.reparam(config={"u": QExponentialReparam()})
def model(y=None):
    u = pyro.sample("u", QExponential(0.5, 1.0, 1.0))
    pyro.deterministic("own/twice", 2 * u)
    pyro.factor("nudge", -u.square())
    with pyro.plate("rows", 4), pyro.poutine.scale(scale=torch.arange(1.0, 5.0)):
        pyro.sample("y", dist.Normal(u, 1.0), obs=y)


@pytest.mark.filterwarnings("ignore")
def test_a_reparameterised_run(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.multiprocessing, "cpu_count", lambda: 1)  # One chain after another.
    mcmc = MCMC(NUTS(model, max_tree_depth=2), 30, 5, num_chains=2, disable_progbar=True)
    with pytest.raises(ValueError, match="has been run"):
        mcmc_to_arviz(mcmc, Y)
    mcmc.run(Y)
    data, z = mcmc_to_arviz(mcmc, Y), mcmc.get_samples(group_by_chain=True)["u_base"].numpy()
    u = 0.5 + z * abs(z)
    assert set(data.posterior.data_vars) == {"u_base", "u", "own.twice"}
    np.testing.assert_allclose(data.posterior["u"], u, atol=1e-5)
    logs = stats.norm.logpdf(Y, u[..., None])
    np.testing.assert_allclose(data.log_likelihood["y"], logs, atol=1e-5)
    np.testing.assert_array_equal(data.observed_data["y"], Y)
    noise = data.posterior_predictive["y"] - data.posterior["u"]
    assert stats.kstest(noise.to_numpy().ravel(), "norm").pvalue > 1e-6
    divergences = mcmc.diagnostics()["divergences"].values()
    assert data.sample_stats["diverging"].sum() == sum(map(len, divergences))
    assert arviz.loo(data).n_data_points == len(Y)
    data.to_netcdf(str(tmp_path / "run.nc"), engine="h5netcdf")
    with pytest.raises(ValueError, match="no draws of the site 'y'"):
        mcmc_to_arviz(mcmc)
