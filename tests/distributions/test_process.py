import pickle

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import double
from pyro import poutine
from pyro.contrib import gp
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from pyro.infer.mcmc.util import initialize_model
from scipy import integrate, stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF as Reference

from pyro_qep import QExponentialProcess
from pyro_qep.kernels import RBF, Matern32, Periodic

INPUTS, VALUES, NEW = double([0, 0.7, 2]), double([0.4, -0.9, 1.3]), double([1.2, 3])
STORE = pyro.get_param_store()
pytestmark = pytest.mark.filterwarnings("error:Pyro's store")


def covariance(lengthscale=1.0):
    return (-((INPUTS[:, None] - INPUTS) / lengthscale).square() / 2).exp()


@pytest.mark.parametrize("kernel", [RBF(1), gp.kernels.RBF(1)])
def test_the_process_is_a_gp_at_two(kernel):
    values, gaussian = (
        torch.randn(3, 2).double(),
        dist.MultivariateNormal(INPUTS.sin(), covariance()),
    )
    process = QExponentialProcess(kernel, 2.0, mean=torch.sin, jitter=1e-12)
    torch.testing.assert_close(process(INPUTS).log_prob(values.T), gaussian.log_prob(values.T))
    torch.testing.assert_close(
        process(INPUTS, 2).log_prob(values), gaussian.log_prob(values.T).sum()
    )


def test_the_process_has_the_scaled_radius():
    draws = QExponentialProcess(RBF(1), 1.0)(INPUTS, 2).sample((3000,)) * 6**0.5
    r = (draws * torch.linalg.solve(covariance(), draws)).sum((1, 2))
    assert stats.kstest(r.sqrt(), stats.chi2(6).cdf).pvalue > 1e-3


@pytest.mark.parametrize("values", [VALUES, INPUTS.sin(), torch.stack([VALUES, VALUES**2], 1)])
def test_the_conditional_is_the_gps_at_two(values):
    table = values.view(3, -1) - INPUTS.sin()[:, None]
    fit = GaussianProcessRegressor(Reference(), alpha=1e-12, optimizer=None)
    mean, cov = fit.fit(INPUTS[:, None].numpy(), table.numpy()).predict(NEW[:, None], False, True)
    mean, cov = double(mean).view(2, -1).T + NEW.sin(), double(cov).reshape(2, 2, -1)[..., 0]
    process = QExponentialProcess(RBF(1), 2.0, mean=torch.sin, jitter=1e-12)
    law, gaussian = process.conditional(INPUTS, values, NEW), dist.MultivariateNormal(mean, cov)
    draws = poutine.seed(law.sample, 0)((50,))
    columns = draws.view(50, 2, -1).mT
    torch.testing.assert_close(law.log_prob(draws), gaussian.log_prob(columns).sum(-1))
    torch.testing.assert_close(law.variance.reshape(2, -1).T, gaussian.variance)
    z = poutine.seed(torch.randn, 0)(50, 2, len(mean), dtype=torch.float64)
    torch.testing.assert_close(columns, mean + (gaussian.scale_tril[0] @ z).mT, atol=2e-3, rtol=0)


@pytest.mark.parametrize("size", [1e-3, 1, 30])
@pytest.mark.parametrize(
    ("q", "scaling"), [(0.5, "unit"), (1, "process"), (1.5, "none"), (5, "unit")]
)
def test_the_conditional_against_quadrature_of_the_joint_law(q, scaling, size):
    process = QExponentialProcess(Matern32(1).requires_grad_(False), q, mean=0.5, scaling=scaling)
    values = 0.5 + size * VALUES
    law = process.conditional(INPUTS, values, NEW[:1])
    line = law.mean + 1e-5 * torch.linspace(-22, 22, 40001).double().sinh()
    joint = process(torch.cat([INPUTS, NEW[:1]]))
    logs = joint.log_prob(torch.cat([values.expand(len(line), 3), line[:, None]], 1))
    cdf = integrate.cumulative_trapezoid((logs - logs.max()).exp(), line, initial=0)
    logs, cdf = logs - logs.max() - np.log(cdf[-1]), cdf / cdf[-1]
    body = logs > -30
    torch.testing.assert_close(law.log_prob(line[body, None]), logs[body], atol=1e-5, rtol=0)
    variance = integrate.trapezoid(logs.exp() * (line - law.mean) ** 2, line)
    assert law.variance.item() == pytest.approx(variance, rel=1e-4)
    # Each draw is at the level of the normal number that it was made from.
    z = poutine.seed(torch.randn, 0)(2000, dtype=torch.float64)
    levels = np.interp(poutine.seed(law.sample, 0)((2000,))[:, 0], line, cdf)
    np.testing.assert_allclose(levels, stats.norm.cdf(z), atol=2e-4)


def test_the_conditionals_draws_have_the_gradient_of_its_variance():
    q, values = double(1.0).requires_grad_(), VALUES.clone().requires_grad_()
    law = QExponentialProcess(RBF(1), q).conditional(INPUTS, values, NEW)
    spread = (law.rsample((100000,)) - law.mean).square().mean()
    found = torch.autograd.grad(spread, (q, values), retain_graph=True)
    torch.testing.assert_close(
        found, torch.autograd.grad(law.variance.mean(), (q, values)), atol=0, rtol=0.05
    )

    def density(q, values):
        return QExponentialProcess(RBF(1), q).conditional(INPUTS, values, NEW).log_prob(NEW)

    assert torch.autograd.gradcheck(density, (q, values))


def test_the_conditional_in_batches_and_from_nothing():
    process = QExponentialProcess(RBF(1), 1.0)
    values = torch.stack([VALUES, 5 * VALUES]).float()
    law = process.conditional(INPUTS.float(), values, NEW.float()).expand((4, 2))
    alone = process.conditional(INPUTS.float(), values[1], NEW.float())
    draws = law.sample((3000,))
    assert draws.dtype == torch.float32
    torch.testing.assert_close(law.log_prob(draws)[..., 1], alone.log_prob(draws[:, :, 1]))
    torch.testing.assert_close(draws.var((0, 1)), law.variance[0], rtol=0.1, atol=0)
    empty = process.conditional(INPUTS[:0], VALUES[:0], NEW)
    torch.testing.assert_close(empty.log_prob(NEW), process(NEW).log_prob(NEW))
    for values in (VALUES[:2], VALUES / 0):
        with pytest.raises(ValueError, match="values"):
            process.conditional(INPUTS, values, NEW)


def hierarchy(style):
    """A prior on the lengthscale: written in the model, in the kernel, or for a plain Gaussian."""
    prior = dist.LogNormal(double(0), 0.3)
    outside = RBF(1, lengthscale=prior)

    def model():
        if style == "kernel":
            law = QExponentialProcess(outside, 2.0, jitter=1e-12)(INPUTS)
        elif style == "link":
            t = pyro.sample("kernel.lengthscale", prior)
            law = QExponentialProcess(RBF(1, double(1), t), 2.0, jitter=1e-12)(INPUTS)
        else:
            t = pyro.sample("kernel.lengthscale", prior)
            law = dist.MultivariateNormal(0 * INPUTS, covariance(t[..., None, None]))
        pyro.sample("y", law, obs=VALUES)

    outside.requires_grad_(False)
    return model


@pytest.mark.parametrize("style", ["kernel", "link"])
@pytest.mark.parametrize("nesting", [0, 2])
def test_a_lengthscales_prior_is_updated_as_in_a_gaussian_model(style, nesting):
    found = []
    for model in (hierarchy(style), hierarchy("gaussian")):
        STORE.clear()
        guide, loss = AutoNormal(model), Trace_ELBO(3, nesting, vectorize_particles=True)
        guide()
        svi = SVI(model, guide, pyro.optim.SGD({"lr": 0.01}), loss)
        losses = double([poutine.seed(svi.step, seed)() for seed in range(3)])
        start, energy, _, _ = initialize_model(model)
        point = {name: torch.full_like(z, 0.2).requires_grad_() for name, z in start.items()}
        found.append((losses, torch.autograd.grad(energy(point), *point.values())[0].sum()))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("lengthscale", [1.0, dist.LogNormal(0.0, 0.3)])
def test_nuts_on_a_latent_function_whose_kernel_could_learn(lengthscale):
    process = QExponentialProcess(RBF(1, lengthscale=lengthscale), 1.0)

    def model():
        f = pyro.sample("f", process(INPUTS))
        pyro.sample("y", dist.Normal(f, 0.3).to_event(1), obs=VALUES)

    chain = MCMC(NUTS(model, max_tree_depth=2), 10, 10, disable_progbar=True)
    chain.run()
    assert chain.get_samples()["f"].std(0).all() and process.kernel.variance == 1


def test_priors_are_drawn_once_a_run_and_never_outside_a_model():
    kernel = RBF(1, dist.Gamma(2.0, 4.0)) + Periodic(1, period=dist.LogNormal(0.0, 0.1))
    process = QExponentialProcess(kernel, 1.0, name="trend")

    def model():
        f = pyro.sample("f", process(INPUTS))
        pyro.sample("new", process.conditional(INPUTS, f, NEW))

    assert process(INPUTS).transform.root.diagonal()[0].item() == pytest.approx(1.5, rel=1e-4)
    draws = Predictive(model, num_samples=5, parallel=True)()
    assert set(draws) == {
        "trend.kernel.parts.0.variance",
        "trend.kernel.parts.1.period",
        "f",
        "new",
    }
    assert draws["new"].shape == (5, 2)


def script(built, names=(None, None)):
    """What a user's file defines: a model with two processes, and its guide."""

    def make():
        return (
            QExponentialProcess(RBF(1) + Periodic(1), 1.5, mean=line, name=names[0]),
            QExponentialProcess(RBF(1) + Periodic(1), 1.5, name=names[1]),
        )

    line = torch.nn.Linear(1, 1).double()
    outside = make()

    def model():
        first, second = outside if built == "outside" else make()
        f = pyro.sample("f", first(INPUTS[:, None]))
        pyro.sample("y", dist.Normal(f, 0.3).to_event(1), obs=VALUES)
        pyro.sample("g", second(INPUTS), obs=0.1 * VALUES)
        pyro.sample("new", first.conditional(INPUTS[:, None], f, NEW[:, None]))

    return model, AutoNormal(poutine.block(model, hide=["new"])), outside


def fit(model, guide, steps=5):
    hidden = poutine.block(model, hide=["new"])
    svi = SVI(hidden, guide, optimiser := pyro.optim.Adam({"lr": 0.1}), Trace_ELBO(2))
    for _ in range(steps):
        svi.step()
    return optimiser


def predictions(model, guide):
    guide()
    return poutine.seed(Predictive(model, guide=guide, num_samples=3), 0)()


@pytest.mark.parametrize("built", ["outside", "inside"])
@pytest.mark.parametrize("names", [(None, None), ("a", "b")])
@pytest.mark.parametrize("used_first", [False, True])
def test_a_reloaded_store_gives_the_same_predictions(built, names, used_first, tmp_path):
    model, guide, processes = script(built, names)
    optimiser = fit(model, guide)
    assert len(optimiser.optim_objs) == 2 + 5 + 5 + 2  # The mean, two kernels and the guide.
    first, second = ("a.kernel", "b.kernel") if names[0] else ("kernel", "kernel_1")
    assert 0 > STORE[f"{first}.parts.0.log_variance"] != STORE[f"{second}.parts.0.log_variance"]
    pickle.dumps(processes)
    before = predictions(model, guide)
    STORE.save(tmp_path / "store")
    STORE.clear()
    model, guide, _ = script(built, names)
    if used_first:
        poutine.trace(model).get_trace()
    STORE.load(tmp_path / "store")
    torch.testing.assert_close(predictions(model, guide), before)


def observe(process):
    fit(lambda: pyro.sample("y", process()(INPUTS), obs=VALUES), lambda: None)


def test_a_loaded_store_reaches_a_process_outside_any_model(tmp_path):
    trained = QExponentialProcess(RBF(1), 1.0)
    trained(INPUTS)
    assert not STORE
    observe(lambda: trained)
    assert set(STORE) == {"kernel.log_variance", "kernel.log_lengthscale"}
    STORE.save(tmp_path / "store")
    STORE.load(tmp_path / "store")
    for _ in range(2):
        fresh = QExponentialProcess(RBF(1, lengthscale=3.0), 1.0)
        torch.testing.assert_close(
            fresh(INPUTS).covariance_matrix, trained(INPUTS).covariance_matrix
        )


def test_two_processes_never_share_silently():
    first, second = (QExponentialProcess(RBF(1), 1.0) for _ in range(2))
    observe(lambda: first)
    learned = first.kernel.lengthscale.item()
    with pytest.warns(UserWarning, match="another process"):
        poutine.trace(second).get_trace(INPUTS)
    assert (first.kernel.lengthscale.item(), second.kernel.lengthscale.item()) == (learned, 1)
    STORE.clear()
    observe(lambda: QExponentialProcess(RBF(1), 1.0))
    other = poutine.trace(lambda: QExponentialProcess(RBF(1, lengthscale=3.0), 2.0)(INPUTS))()
    torch.testing.assert_close(other.covariance_matrix, covariance(3.0), atol=1e-5, rtol=0)
    twins = [QExponentialProcess(RBF(1), 1.0, name="same") for _ in range(2)]
    with pytest.raises(ValueError, match="name="):
        poutine.trace(lambda: [twin(INPUTS) for twin in twins])()


def test_a_guides_process_is_not_the_models():
    prior, posterior = (QExponentialProcess(RBF(1, v), 2.0) for v in (1.0, 4.0))
    fit(lambda: pyro.sample("f", prior(INPUTS)), lambda: pyro.sample("f", posterior(INPUTS)))
    assert prior.kernel.variance > 1 and posterior.kernel.variance < 4
