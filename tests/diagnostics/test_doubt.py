"""The doubt about q, the noise and the kernel, against dense algebra and known tables."""

import numpy as np
import pytest
import torch
from helpers import curve, double, fitted, quick
from scipy import stats

from pyro_qep import MultivariateQExponential, kernels, parts
from pyro_qep.diagnostics import doubt


def trained(X, Y, Z):
    """A Gaussian layer with its best guide."""
    layer = parts.Layer(
        parts.SparseMapping(1, 2, n_inducing=len(Z), jitter=0), parts.RowNoise(2, 2)
    )
    layer.requires_grad_(False).mapping.inducing.copy_(Z)
    layer.adopt(layer.natural_step(*layer.at(X, parts.Rows.of(Y))).inducing)
    return layer


X, Y = double([[-2], [-0.7], [0.1], [1], [2.2]]), double(curve(5, 2)[0])


def test_forgetting_a_row_is_fitting_without_it():
    layer, points = trained(X, Y, X[1:]), torch.stack([X, X + 0.3])
    shares = double([[1], [0]]).expand(2, 5)
    found = doubt._forgotten(layer.likelihood, *layer.at(points, parts.Rows.of(Y)), shares)
    rest = [0, 1, 3, 4]
    expected = trained(X[rest], Y[rest], X[1:]).function(points, None)
    torch.testing.assert_close(found.mean[:, 2], expected.mean[:, 2])
    torch.testing.assert_close(found.variance[:, 2], expected.variance[:, 2])


def test_the_kernels_information_is_the_dense_gps():
    layer = trained(X, Y, X)
    kernel = layer.mapping.kernel
    found = doubt._information(layer, doubt._slopes(kernel, list(kernel.parameters()), X))
    K = (-((X - X.T) ** 2) / 2).exp()
    slopes = torch.linalg.solve(K + 0.1 * torch.eye(5), torch.stack([K, K * (X - X.T) ** 2]))
    torch.testing.assert_close(
        found, torch.einsum("iab,kba->ik", slopes, slopes), atol=1e-6, rtol=0
    )


@pytest.mark.parametrize("top", [0.0, 1.2])
def test_a_gaussian_is_recovered_within_its_limits(top):
    law = stats.multivariate_normal([1, top], [[0.04, 0.03], [0.03, 0.09]])
    limits = np.array([[-9, -9], [9, 0.7]])

    def log_density(point):
        assert point[1] <= 0.7 + 1e-12
        return law.logpdf(point)

    mean, covariance = doubt._laplace(log_density, np.zeros(2), limits)
    np.testing.assert_allclose([mean, *covariance], [law.mean, *law.cov], atol=1e-8)
    found = doubt._truncated(mean, covariance, limits[:, 1], 1000, np.random.default_rng(0))
    kept = (draws := law.rvs(20000, random_state=0))[draws[:, 1] < 0.7]
    assert (stats.ks_2samp(found, kept).pvalue > 1e-4).all()


def test_the_doubt_about_q_is_about_that_of_knowing_the_signal():
    """There log r has the deviation (2 / q) sqrt(2 / D), roughly, so log q has 1 / sqrt(2 N)."""
    law = MultivariateQExponential(double(curve(150, 8)[1]), 0.15 * torch.eye(8), 1.0, "unit")
    lvm = quick(law.sample(), n_components=1, n_inducing=10, noise="shared")
    draws = lvm.to_arviz(num_samples=200, random_state=0).posterior
    logs, noise = np.log(draws["q"]), np.log(draws["noise"] * lvm.scale_[0] ** 2 / 0.15**2)
    assert 0.8 < logs.std() * 300**0.5 < 2
    assert abs(logs.mean()) < 4 * logs.std() and abs(noise.mean()) < 4 * noise.std()


def test_names_of_what_is_drawn():
    draws = fitted().to_arviz(num_samples=50, random_state=0).posterior
    assert (draws["q"] == 1.5).all() and draws["lengthscale"].dims[-1] == "axis"
    logs = np.log(draws["lengthscale"][0, :, 0] / fitted().model_.lengthscale[0].item())
    assert abs(logs.mean()) < 4 * logs.std() / 50**0.5
    kernel = kernels.RBF(2) + kernels.Linear(2)
    lvm = quick(curve(20)[0], kernel=kernel, views={"a": [0, 1], "b": [2, 3, 4, 5]}, max_iter=3)
    assert {"Y1.q", "Y2.noise", "Y2.parts.1.variance"} <= set(lvm.to_arviz(num_samples=2).posterior)
