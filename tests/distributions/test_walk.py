"""The walk's density and draws, and the coordinates that Pyro's inference moves in."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import double
from hypothesis import given
from hypothesis import strategies as st
from pyro.infer import MCMC, NUTS, SVI, Trace_ELBO, TraceMeanField_ELBO, autoguide
from scipy import stats
from torch.distributions import biject_to

from pyro_qep import QExponentialWalk


@given(st.floats(0.4, 3), st.floats(0.1, 10))
def test_steps_are_powers_of_normal_variables(q, scale):
    walk = QExponentialWalk(double(scale), q, 3).expand([2])
    path = walk.sample([500])
    steps = path.diff(prepend=0 * path[..., :1]).numpy()
    squares = (abs(steps) / scale).clip(1e-300) ** q
    assert stats.kstest(squares.ravel(), stats.chi2(1).cdf).pvalue > 1e-6
    sound = (abs(steps) > 1e-9 * path.abs().numpy()).all(-1)
    density = stats.chi2(1).pdf(squares) * q * squares / abs(steps).clip(1e-300) / 2
    torch.testing.assert_close(walk.log_prob(path)[sound], double(density).log().sum(-1)[sound])


@pytest.mark.parametrize("q", [0.5, 1, 2])
def test_the_samplers_coordinates_hold_all_the_mass_with_no_spike(q):
    """By the midpoint rule, whose error is below its step squared."""
    walk = QExponentialWalk(double(0.7), q, 1)
    transform, u = biject_to(walk.support), torch.arange(-200, 200, 0.01).double()[:, None] + 0.005
    density = (walk.log_prob(path := transform(u)) + transform.log_abs_det_jacobian(u, path)).exp()
    assert abs(density.sum() * 0.01 - 1) < 1e-4 and density.max() < 1
    torch.testing.assert_close(transform.inv(path), u)
    torch.testing.assert_close(
        (density * path[:, 0] ** 2).sum() / 100, walk.variance[0], rtol=1e-3, atol=0
    )


def test_steps_that_rounding_loses_keep_a_finite_density():
    walk = QExponentialWalk(1.0, 0.1, 200)
    assert walk.log_prob(walk.sample([20])).isfinite().all()


def model(q=0.5):
    path = pyro.sample("path", QExponentialWalk(0.5, q, 4, "unit"))
    pyro.sample("y", dist.Normal(path, 0.2).to_event(1), obs=torch.tensor([0.0, 0, 2, 2]))


def test_nuts_finds_a_jump_without_diverging():
    chain = MCMC(NUTS(model, max_tree_depth=3), 10, 40, disable_progbar=True)
    chain.run()
    assert not chain.diagnostics()["divergences"]["chain 0"]
    assert (chain.get_samples()["path"].mean(0) - torch.tensor([0, 0, 2, 2])).abs().max() < 3 * 0.2


def test_nuts_refuses_a_sampled_q():
    with pytest.raises(ValueError, match="q has moved"):
        kernel = NUTS(lambda: model(pyro.sample("q", dist.Uniform(0.3, 2))))
        MCMC(kernel, 2, 2, disable_progbar=True).run()


@pytest.mark.parametrize("kind", ["AutoNormal", "AutoMultivariateNormal", "AutoNormalMessenger"])
def test_autoguides_have_gradients(kind):
    guide = getattr(autoguide, kind)(model)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.1}), Trace_ELBO())
    assert all(torch.tensor([svi.step() for _ in range(3)]).isfinite())
    assert all(part.isfinite().all() for part in guide.parameters())


def test_the_mean_field_bound_keeps_the_jacobian():
    (guide := autoguide.AutoNormal(model))()
    losses = [
        pyro.poutine.seed(e().loss, 0)(model, guide) for e in (Trace_ELBO, TraceMeanField_ELBO)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
