import numpy as np
import pyro
import pytest
import torch
from helpers import curve, double
from pyro.infer import SVI, Trace_ELBO
from scipy import stats

from pyro_qep import ExactQEPLVMModel, linear_mle


def table(n_rows, n_columns):
    return np.random.default_rng(0).normal(size=(n_rows, n_columns)) * np.arange(n_columns, 0, -1)


@pytest.mark.parametrize("q", [1.0, 1.5, 2.0, 3.0])
def test_linear_mle_against_direct_optimisation(q):
    Y = double(table(15, 5))
    model = ExactQEPLVMModel(15, 5, 2, q=q, kernel="linear", noise=0.5).requires_grad_(False)
    direct, closed = model.maximum_likelihood(Y), linear_mle(Y, 2, q, 1.0, 2.0)
    best, found = (model.likelihood(X).log_prob(Y).item() for X in (closed, direct))
    assert best >= found - 1e-9
    torch.testing.assert_close(direct @ direct.T, closed @ closed.T, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("q", "shape", "n_axes"), [(1.8, (8, 3), 3), (2.5, (8, 3), 4), (2, (20, 6), 2)]
)
def test_linear_mle_against_the_closed_form(q, shape, n_axes):
    """At q = 2 this is dual probabilistic PCA."""
    Y, (n, d) = table(*shape), shape
    k = min(d, n_axes)
    c = d ** (1 - 2 / q) * k * (q / (2 * k + (q - 2) * n)) ** (2 / q)
    values, vectors = np.linalg.eigh(Y @ Y.T / d)
    expected = vectors[:, -k:] * 3 * (c * values[-k:] - 1 / 500) @ vectors[:, -k:].T
    X = linear_mle(Y, n_axes, q, 3.0, 500.0)
    np.testing.assert_allclose(X @ X.T, expected, rtol=1e-7, atol=1e-9)


def test_linear_mle_without_a_maximum():
    with pytest.raises(ValueError, match="no maximum"):
        linear_mle(table(30, 3), 3, 1.0, 1.0, 1.0)


@pytest.mark.parametrize("q", [1.2, 3.0])
def test_the_exact_pair_finds_the_curve(q):
    Y, _, position = curve(25)
    Y = double((Y - Y.mean(0)) / Y.std())
    model = ExactQEPLVMModel(25, 6, 1, q=q, scaling="unit")
    guide = model.guide(Y)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.04}), Trace_ELBO())
    for _ in range(200):
        svi.step(Y)
    assert abs(stats.spearmanr(guide.loc.detach(), position).statistic) > 0.98
    assert model.log_noise.exp() < 0.03
