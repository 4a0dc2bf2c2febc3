"""Each bound against a computation that shares no code with it."""

import math

import numpy as np
import pytest
import torch
from helpers import double
from pyro import poutine
from pyro.infer import Trace_ELBO
from scipy import special, stats
from scipy.spatial.distance import cdist

from pyro_qep import ExactQEPLVMModel, QEPLVMGuide, QEPLVMModel
from pyro_qep.inference.train.objective import natural_bound


def rbf(a, b):
    return np.exp(-cdist(a, b, "sqeuclidean") / 2)


def log_v(d, q):
    return 2 / q * math.log(2) + math.lgamma(d / 2 + 2 / q) - math.lgamma(d / 2) - math.log(d)


def unit_density(r, d, q):
    r = r * math.exp(log_v(d, q))
    shape = (q / 2 - 1) * d / 2 * np.log(r) - r ** (q / 2) / 2
    return math.log(q / 2) + d / 2 * (log_v(d, q) - math.log(2 * math.pi)) + shape


def given_x(model, X, Y):
    trace = poutine.trace(poutine.condition(model, {"X": X})).get_trace(Y)
    return trace.log_prob_sum(lambda name, _: name != "X").item()


@pytest.mark.parametrize("coupling", ["joint", "row", "cell"])
def test_titsias_bound_at_two(coupling):
    X, Y = torch.randn(9, 2).double(), torch.randn(9, 3).double()
    model = QEPLVMModel(9, 3, 2, q=2, coupling=coupling, n_inducing=4, jitter=0, noise_floor=0)
    Z = model.decoder.inducing.detach()
    low_rank = rbf(X, Z) @ np.linalg.solve(rbf(Z, Z), rbf(Z, X))
    expected = stats.multivariate_normal(cov=low_rank + 0.1 * np.eye(9)).logpdf(Y.T).sum()
    expected -= 3 / 0.2 * (9 - np.trace(low_rank))
    assert given_x(model, X, Y) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("q", [0.6, 1.5, 2])
def test_joint_bound_is_dense_when_z_is_x(q):
    X, Y = torch.randn(6, 2).double(), torch.randn(6, 3).double()
    K = rbf(X, X) + 0.1 * np.eye(6)
    r = np.trace(Y.numpy().T @ np.linalg.solve(K, Y.numpy()))
    expected = unit_density(r, 18, q) - 1.5 * np.linalg.slogdet(K)[1]
    model = QEPLVMModel(6, 3, 2, q=q, coupling="joint", n_inducing=6, jitter=0, noise_floor=0)
    assert given_x(model, X, Y) < expected
    model.decoder.inducing.data = X
    assert given_x(model, X, Y) == pytest.approx(expected)
    assert given_x(ExactQEPLVMModel(6, 3, q=q, scaling="unit"), X, Y) == pytest.approx(expected)


def brute_force_evidence(coupling, Y, q, noise, count=400_000):
    generator = np.random.default_rng(0)
    z, d = generator.normal(size=(count, 2)), 2 if coupling == "joint" else 1
    length = np.linalg.norm(z, axis=1, keepdims=True) if d == 2 else np.abs(z)
    x = z * length ** (2 / q - 1) / math.exp(log_v(d, q) / 2)
    k = np.exp(-((x[:, 0] - x[:, 1]) ** 2) / 2)
    if coupling == "joint":
        det = (1 + noise) ** 2 - k**2
        r = ((1 + noise) * (Y**2).sum() - 2 * k * (Y[0] @ Y[1])) / det
        return special.logsumexp(unit_density(r, 4, q) - np.log(det)) - math.log(count)
    first, other = generator.normal(size=(2, count, 2))
    F = np.stack([first, k[:, None] * first + np.sqrt(1 - k**2)[:, None] * other], 1)
    squares = (Y - F) ** 2 / noise
    logs = (
        unit_density(squares.sum(2), 2, q)
        if coupling == "row"
        else unit_density(squares, 1, q).sum(2)
    )
    return special.logsumexp(logs.sum(1)) - 2 * math.log(noise) - math.log(count)


@pytest.mark.parametrize("q", [1.5, 2])
@pytest.mark.parametrize("coupling", ["joint", "row", "cell"])
def test_the_bound_lies_just_below_the_evidence(coupling, q):
    Y = double([[0.8, -1.5], [-0.6, 1.1]])
    model = QEPLVMModel(2, 2, 1, q=q, coupling=coupling, n_inducing=8)
    model.noise.log_typical.data.fill_(1.0)
    guide = QEPLVMGuide(model)
    guide.natural_step(Y)
    bound = -Trace_ELBO(2000, 1, vectorize_particles=True).loss(model.eval(), guide, Y)
    evidence = brute_force_evidence(coupling, Y.numpy(), q, model.noise.variance().item())
    assert evidence - 1.5 < bound < evidence


CASES = [(c, q, False) for c in ("joint", "row", "cell") for q in (2, 1.3)]
CASES += [("row", "learn", False), ("row", "learn", True), ("cell", "learn", True)]


@pytest.mark.parametrize("n_columns", [2, 9])
@pytest.mark.parametrize(("coupling", "q", "extras"), CASES)
def test_the_fast_path_is_trace_elbo(coupling, q, extras, n_columns):
    Y, covariates, side = torch.randn(10, n_columns).double(), None, {}
    if extras:
        Y[[1, 4], [0, 1]], covariates = math.nan, torch.randn(10, 2).double()
        side = {"n_covariates": 2, "prior_mean": torch.randn(10, 2), "prior_std": double(0.5)}
    model = QEPLVMModel(10, n_columns, 2, q=q, coupling=coupling, n_inducing=5, **side)
    guide = QEPLVMGuide(model, Y)
    parameters, rows = [*model.parameters(), *guide.parameters()], model.rows(Y, None, covariates)
    torch.manual_seed(3)
    normal, before = torch.empty(10, 2).double().normal_(), model.decoder.guide.value
    own, common, _ = natural_bound(guide, guide.locals(rows), normal, rows)
    model.layers[0].adopt(before)
    fast = torch.autograd.grad(own + common, parameters)
    torch.manual_seed(3)
    plain = -Trace_ELBO().differentiable_loss(model, guide, Y, None, covariates)
    torch.testing.assert_close(own + common, plain)
    torch.testing.assert_close(fast, torch.autograd.grad(plain, parameters), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("coupling", ["row", "cell"])
@pytest.mark.parametrize("n_columns", [2, 9])
def test_gradients_of_the_bound(coupling, n_columns):
    Y = torch.randn(6, n_columns).double()
    model = QEPLVMModel(6, n_columns, 2, coupling=coupling, n_inducing=5)
    QEPLVMGuide(model, Y).natural_step(Y)
    model.eval()

    def bound(X, *_):
        return poutine.trace(poutine.condition(model, {"X": X})).get_trace(Y).log_prob_sum()

    X = torch.randn(6, 2).double().requires_grad_()
    assert torch.autograd.gradcheck(
        bound, (X, *model.parameters()), fast_mode=True, check_undefined_grad=False
    )


@pytest.mark.parametrize("q", [2, 0.8])
@pytest.mark.parametrize("coupling", ["row", "cell"])
def test_batch_losses_average_to_the_full_loss(coupling, q):
    Y = torch.randn(12, 3).double()
    model = QEPLVMModel(12, 3, 2, q=q, coupling=coupling, n_inducing=5)
    guide = QEPLVMGuide(model, Y)
    guide.natural_step(Y)
    X = guide(Y).detach()

    def loss(index):
        fixed = {"X": X if index is None else X[index]}
        parts = [poutine.trace(poutine.condition(part, fixed)) for part in (model.eval(), guide)]
        logs = [p.get_trace(Y if index is None else Y[index], index).log_prob_sum() for p in parts]
        return (logs[1] - logs[0]).item()

    assert np.mean([loss(i) for i in torch.randperm(12).chunk(3)]) == pytest.approx(loss(None))
