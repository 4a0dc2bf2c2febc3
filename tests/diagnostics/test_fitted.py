"""NUTS on the model that was fitted: noise across columns, gaps, and a subset."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_mean, curve, double, quick, rms
from scipy import optimize, special, stats

from pyro_qep import QEPLVM, MultivariateQExponential, validate
from pyro_qep.diagnostics.sampler import _target
from pyro_qep.inference.exact import ColumnPosterior, sample
from pyro_qep.kernels import RBF

pytestmark = pytest.mark.filterwarnings("ignore")
WHITENER, GAIN = np.array([[2, 0.7], [0, 0.5]]), np.array([3, 0.4])
COLOUR = np.linalg.inv(WHITENER)
STEPS = 1e-5, -1e-5
SHORT = {"num_chains": 2, "num_samples": 10, "n_jobs": 1, "max_tree_depth": 3, "random_state": 0}


def posterior(Y, q, latent_q=2.0, kernel=None):
    Y = np.array(Y)
    kernel = kernel or RBF(1)
    return ColumnPosterior(double(Y), 1, q, latent_q, kernel, WHITENER, GAIN, np.zeros(Y.shape))


def test_the_density_is_the_dense_gaussians_and_has_its_gradient():
    generator = np.random.default_rng(0)
    Y = generator.normal(size=(4, 2))
    Y[1, 0] = np.nan
    target = posterior(Y, 0.8, 1.5)
    state = generator.normal(size=target.n_normal + target.n_extra)
    point, Y[1, 0] = target.point(state), state[-1]
    covariance = np.kron(point.gram, COLOUR.T * GAIN @ COLOUR)
    covariance += np.kron(np.diag(point.noise), COLOUR.T @ COLOUR)
    expected = stats.multivariate_normal(cov=covariance).logpdf(Y.ravel()) + 4 * np.log(2 * np.pi)
    assert target.evidence(point, state)[0] == pytest.approx(expected)
    ends = [optimize.approx_fprime(state, lambda x: target.log_density(x)[0], h) for h in STEPS]
    slopes = np.mean(ends, 0)
    np.testing.assert_allclose(target.log_density(state)[1], slopes, rtol=1e-4, atol=1e-4)
    mean = np.kron(point.gram, COLOUR.T * GAIN @ COLOUR) @ np.linalg.solve(covariance, Y.ravel())
    np.testing.assert_allclose(target.describe(state, generator)["fitted"].ravel(), mean)


def test_a_row_with_a_gap_is_a_q_exponential_over_its_cells():
    """With no signal, the posterior of the noise is a quadrature over one number."""
    generator = np.random.default_rng(0)
    target = posterior([[0.9, np.nan], [np.nan, -0.2], [0.3, 1.5]], 1.0, kernel=RBF(1, 1e-12))
    target.hold(0.5)
    logs = np.linspace(-6, 5, 400)
    weights = stats.norm.logpdf(logs, np.log(0.5))
    for row in target.Y:
        seen = ~np.isnan(row)
        scale = np.exp(logs)[:, None, None] * (COLOUR.T @ COLOUR)[seen][:, seen]
        law = MultivariateQExponential(0.0, q=1.0, scaling="unit", scale_matrix=double(scale))
        weights += law.log_prob(double(row[seen])).numpy()
    start = target.start(np.zeros((3, 1)), np.ones((3, 1)), 0.5, generator)
    draws, _ = sample(target, start, generator, 500, 100, 0.8, 4)
    assert_mean([np.log(draw["noise"]) for draw in draws], special.softmax(weights) @ logs)


def test_jumps_alone_match_quadrature():
    generator = np.random.default_rng(0)
    target = posterior([[1.5, -1.2], [-0.4, 0.9]], 1.0, 1.0)
    state = generator.normal(size=target.n_normal + target.n_extra)
    grid = np.reshape(np.meshgrid(*[np.linspace(-4, 4, 40)] * 2), (2, -1)).T
    weights = special.softmax([target.log_density(np.append(z, state[2:]))[0] for z in grid])
    draws = np.array([(state := target.jump(generator, state))[:2] for _ in range(1500)])
    assert_mean(draws.prod(1), weights @ grid.prod(1))
    assert_mean(np.square(draws).sum(1), weights @ np.square(grid).sum(1))


@pytest.fixture(scope="module")
def lvm():
    frame = pd.DataFrame(curve(70, 4, 0.1)[0] * [1, 10, 100, 1], np.arange(70) + 100).assign(c=2.0)
    frame.iloc[::9, 1] = np.nan
    return quick(frame, n_components=1, n_inducing=8, noise="full", max_iter=100)


def test_a_larger_table_is_checked_on_a_subset_with_the_model_held(lvm):
    result = validate(lvm, verbose=False, **SHORT)
    assert "60 of 70 rows" in str(result)
    assert result.lvm.q_ == lvm.q_ == result.nuts.posterior.attrs["q"]
    np.testing.assert_array_equal(result.lvm.noise_std_, lvm.noise_std_)
    target = _target(result.lvm._fit)
    variances = (target.colour**2).sum(0) * lvm.model_.noise.variance().item()
    np.testing.assert_allclose(variances, (lvm.noise_std_ / lvm.scale_)[:4] ** 2)
    rows = result.nuts.posterior["row"].to_numpy() - 100
    assert np.array_equal(np.isnan(result.nuts.observed_data["Y"][:, 1]), rows % 9 == 0)
    fitted = result.nuts.posterior["fitted"].mean(["chain", "draw"]).to_numpy()
    assert rms(fitted[:, :4] / [1, 10, 100, 1] - curve(70, 4)[1][rows]) < 0.1
    assert (fitted[:, 4] == 2).all()


def test_a_model_without_its_table_takes_rows(lvm, tmp_path):
    lvm.save(tmp_path / "model.qep")
    with pytest.raises(ValueError, match="X=table"):
        validate(QEPLVM.load(tmp_path / "model.qep"))
    for options in ({"q": 1.0}, {"n_components": 3}):
        with pytest.raises(ValueError, match=f"takes no {next(iter(options))}"):
            validate(lvm, **options)


@pytest.mark.usefixtures("hurried")
@pytest.mark.parametrize("options", [{"encoder": True}, {"coupling": "joint", "q": 1.5}])
def test_a_small_fit_is_checked_itself(options):
    lvm = quick(curve(8)[0], max_iter=3, **options)
    result = validate(lvm, **SHORT)
    assert result.lvm is lvm and not result.note and "lengthscale" not in result.nuts.posterior


@pytest.mark.usefixtures("hurried")
@pytest.mark.parametrize(
    ("options", "side"), [({"coupling": "cell"}, {}), ({}, {"time": np.arange(8)})]
)
def test_what_nuts_cannot_take_is_named(options, side):
    with pytest.raises(ValueError, match=next(iter(options | side))):
        validate(quick(curve(8)[0], side, max_iter=3, **options))
