import numpy as np
import pytest
import torch
from helpers import assert_mean, curve, double
from pyro import poutine
from pyro.contrib import gp
from scipy import optimize, special, stats

from pyro_qep import ExactQEPLVMModel, MultivariateQExponential, run_nuts
from pyro_qep.diagnostics import symmetry
from pyro_qep.inference.exact import HYPERPRIORS, POSTERIORS, sample
from pyro_qep.inference.exact.jumps import jump
from pyro_qep.inference.exact.nuts import run_chain
from pyro_qep.kernels import RBF, Linear, Matern32, Matern52


class Subclass(Matern32):
    """Goes through autograd."""


KINDS = [RBF, Matern32, Matern52, Linear, Subclass]
TWO_ROWS = double([[1.5, -1.2], [-0.4, 0.9]])


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def any_state(target, generator):
    return generator.normal(size=target.n_normal + target.n_extra)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("coupling", "q"), [("joint", 1.5), ("row", 2)])
def test_the_target_is_the_exact_pyro_model(kind, coupling, q, generator):
    Y = torch.randn(6, 3).double()
    target, gaps = POSTERIORS[coupling](Y, 2, q, q, kind(2)), []
    for state in generator.normal(size=(3, 16)):
        point = target.point(state)
        X, logs = double(point.X), double(point.logs).exp()
        kernel = kind(2, logs[1], logs[2:])
        model = ExactQEPLVMModel(6, 3, q=q, kernel=kernel, noise=logs[0].item(), scaling="unit")
        trace = poutine.trace(poutine.condition(model, {"X": X})).get_trace(Y)
        jacobian = trace.nodes["X"]["fn"].transform.log_abs_det_jacobian(None, X)
        expected = trace.log_prob_sum() + jacobian - np.square(state[12:]).sum() / 2
        gaps.append(expected.item() - target.log_density(state)[0])
        found = target.kernel.cross(
            point.X[:2] * point.shrink, point.X * point.shrink, point.logs[1]
        )
        np.testing.assert_allclose(found[0], kernel(X[:2], X).detach(), atol=1e-9)
        np.testing.assert_allclose(found[1], kernel(X[:2], diag=True).detach())
    assert np.ptp(gaps) < 1e-6


@pytest.mark.parametrize("kind", [*KINDS, gp.kernels.RBF, lambda d: RBF(d) + Linear(d)])
@pytest.mark.parametrize(("coupling", "q"), [("joint", 1.2), ("row", 0.6), ("row", 2)])
def test_the_targets_gradient(kind, coupling, q, generator):
    target = POSTERIORS[coupling](torch.randn(4, 3), 2, q, 1.5, kind(2))
    state = any_state(target, generator)
    expected = optimize.approx_fprime(state, lambda x: target.log_density(x)[0], 1e-7)
    np.testing.assert_allclose(target.log_density(state)[1], expected, rtol=1e-4, atol=1e-4)


def test_the_sampler_on_a_skewed_and_badly_scaled_law(generator):
    """Logs of gamma variables, in units from 0.01 to 100."""
    units, shapes = np.array([0.01, 1, 100]), np.array([1.0, 2, 5])

    def density(x):
        return float(shapes @ (x / units) - np.exp(x / units).sum()), (
            shapes - np.exp(x / units)
        ) / units

    with np.errstate(over="ignore"):
        draws, found = run_chain(density, lambda x: x, units, generator, 8000, 500, 0.8, 8)
    for logs, shape in zip((draws / units).T, shapes, strict=True):
        assert_mean(logs, float(special.digamma(shape)))
        assert_mean((logs - special.digamma(shape)) ** 2, float(special.polygamma(1, shape)))
    assert found["n_steps"].mean() < 10  # Without the mass matrix it takes all 255.
    np.testing.assert_allclose(found["lp"][:5], [density(x)[0] for x in draws[:5]])
    assert_mean(found["energy"][1:] + found["lp"][:-1], 1.5)  # The kinetic energy.


def test_a_wall_is_a_divergence_and_is_never_crossed(generator):
    def density(x):
        return (-x @ x / 2 if x[0] > 0 else np.nan), -x

    draws, found = run_chain(density, lambda x: x, np.ones(1), generator, 3000, 100, 0.8, 4)
    assert found["diverging"].any() and draws.min() > 0
    assert_mean(draws[:, 0], (2 / np.pi) ** 0.5)


def weighted_prior(Y, coupling, q):
    """Sobol quadrature over the prior of a two-row table. For rows, f is drawn, not integrated."""
    normal = double(stats.norm.ppf(stats.qmc.Sobol(9, seed=0).random(2**17)))
    noise, variance, length = (
        (m + s * normal[:, i]).exp() for i, (m, s) in enumerate(HYPERPRIORS.values())
    )
    d = 2 if coupling == "joint" else 1
    law = MultivariateQExponential(0.0, torch.eye(d).double(), q, "unit")
    X = law.transform(normal[:, 3:5].reshape(-1, d)).reshape(-1, 2)
    distance = (X[:, 0] - X[:, 1]).abs() / length
    k = (-distance.square() / 2).exp() * (1 - 1e-9)
    K = variance[:, None, None] * torch.stack([k * 0 + 1, k, k, k * 0 + 1], -1).view(-1, 2, 2)
    if coupling == "joint":
        scale = torch.kron(K + noise[:, None, None] * torch.eye(2), torch.eye(2)[None])
        logs = MultivariateQExponential(0.0, q=q, scaling="unit", scale_matrix=scale).log_prob(
            Y.flatten()
        )
    else:
        error = MultivariateQExponential(0.0, torch.eye(2).double(), q, "unit").transform(
            normal[:, 5:].view(-1, 2, 2)
        )
        F = Y - noise.sqrt()[:, None, None] * error
        logs = torch.distributions.MultivariateNormal(0 * Y[0], K[:, None]).log_prob(F.mT).sum(-1)
    return logs.softmax(0), distance, noise.log()


@pytest.mark.parametrize("coupling", ["joint", "row"])
def test_nuts_matches_quadrature(coupling, generator):
    weights, distance, log_noise = weighted_prior(TWO_ROWS, coupling, 1.2)
    target = POSTERIORS[coupling](TWO_ROWS, 1, 1.2, 1.2, RBF(1))
    draws, _ = sample(target, any_state(target, generator), generator, 2500, 200, 0.8, 3)
    assert_mean([np.ptp(draw["X"]) for draw in draws], weights @ distance)
    assert_mean([np.log(draw["noise"]) for draw in draws], weights @ log_noise)


@pytest.mark.parametrize("coupling", ["joint", "row"])
def test_jumps_alone_match_quadrature(coupling, generator):
    target = POSTERIORS[coupling](TWO_ROWS, 1, 1.0, 1.0, RBF(1))
    state = any_state(target, generator)
    grid = np.reshape(np.meshgrid(*[np.linspace(-4, 4, 60)] * 2), (2, -1)).T
    weights = special.softmax([target.log_density(np.append(z, state[2:]))[0] for z in grid])
    draws = np.array([(state := jump(target, generator, state))[:2] for _ in range(3000)])
    assert_mean(draws.prod(1), weights @ grid.prod(1))
    assert_mean(np.square(draws).sum(1), weights @ np.square(grid).sum(1))


def test_a_rows_predictions_are_the_gps(generator):
    Y = torch.randn(4, 2).double().numpy()
    target = POSTERIORS["row"](double(Y), 1, 2, 2, RBF(1))
    state = any_state(target, generator)
    point, draws = target.point(state), [target.describe(state, generator) for _ in range(2000)]
    C, K = point.covariance, point.covariance - np.diag(point.noise)
    mean = K @ np.linalg.solve(C, Y)
    np.testing.assert_allclose(draws[0]["fitted"], mean)
    squares = [(draw["Y"] - mean)[0, 0] ** 2 for draw in draws]
    assert_mean(squares, (C - K @ np.linalg.solve(C, K))[0, 0])


def test_a_run_repeats_and_leaves_the_global_generators_alone():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    settings = {"q": 1.5, "num_chains": 2, "num_samples": 5, "n_jobs": 1, "random_state": 0}
    first, second = (run_nuts(curve(12)[0], 1, **settings).posterior["X"] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert torch.equal(before[0], torch.get_rng_state())
    np.testing.assert_array_equal(before[1], np.random.get_state()[1])


def test_alignment_undoes_turns_mirrors_and_shifts():
    reference = np.random.default_rng(0).normal(size=(8, 3))
    draws = reference @ stats.ortho_group.rvs(3, 5, random_state=0) + 4
    np.testing.assert_allclose(symmetry.align(draws, reference, True), [reference] * 5, atol=1e-9)


def test_refusals_point_to_svi():
    for table, options in (
        (np.zeros((101, 3)), {}),
        (curve(9)[0], {"coupling": "cell"}),
        ([[1, np.nan], [2, 1], [3, 2]], {}),
    ):
        with pytest.raises(ValueError, match="SVI"):
            run_nuts(table, 1, **options)
