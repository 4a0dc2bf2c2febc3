from functools import partial

import numpy as np
import pytest
import torch
from helpers import assert_mean, curve, double
from pyro import poutine
from scipy import stats

from pyro_qep import ExactQEPLVMModel, MultivariateQExponential, run_nuts
from pyro_qep.diagnostics import symmetry
from pyro_qep.inference.jumps import jump
from pyro_qep.inference.nuts import run_chain
from pyro_qep.kernels import RBF, Linear, Matern32
from pyro_qep.lvm.dense import HYPERPRIORS, DensePosterior


@pytest.mark.parametrize("kind", [RBF, Matern32, Linear])
def test_the_target_is_the_exact_pyro_model(kind):
    Y = torch.randn(6, 3).double()
    target, gaps = DensePosterior(Y, 2, 1.5, 1.5, "joint", kind(2)), []
    for state in torch.randn(3, 16).double():
        X, logs = target.latents(state), target.point(state).logs.exp()
        kernel = kind(2, logs[1], logs[2:])
        model = ExactQEPLVMModel(6, 3, kernel=kernel, noise=logs[0].item(), scaling="unit")
        trace = poutine.trace(poutine.condition(model, {"X": X})).get_trace(Y)
        jacobian = trace.nodes["X"]["fn"].transform.log_abs_det_jacobian(None, X)
        expected = trace.log_prob_sum() + jacobian - state[12:].square().sum() / 2
        gaps.append((expected - target.log_density(state)).item())
    assert np.ptp(gaps) < 1e-6


@pytest.mark.parametrize("coupling", ["joint", "row"])
def test_the_targets_gradient(coupling):
    target = DensePosterior(torch.randn(4, 3).double(), 2, 1.2, 1.5, coupling, RBF(2))
    assert torch.autograd.gradcheck(
        target.log_density, torch.randn(sum(target.sizes)).double().requires_grad_()
    )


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
def test_nuts_matches_quadrature(coupling):
    Y = double([[1.5, -1.2], [-0.4, 0.9]])
    weights, distance, log_noise = weighted_prior(Y, coupling, 1.2)
    target = DensePosterior(Y, 1, 1.2, 1.2, coupling, RBF(1))
    start = torch.randn(sum(target.sizes)).double()
    states, _ = run_chain(target.log_density, partial(jump, target), start, 700, 100, 0.8, 3)
    points = [target.point(state) for state in states]
    assert_mean([float(p.scaled.diff(dim=0).abs()) for p in points], weights @ distance)
    assert_mean([float(p.logs[0]) for p in points], weights @ log_noise)


@pytest.mark.parametrize("coupling", ["joint", "row"])
def test_jumps_alone_match_quadrature(coupling):
    target = DensePosterior(double([[1.5, -1.2], [-0.4, 0.9]]), 1, 1.0, 1.0, coupling, RBF(1))
    state = torch.randn(sum(target.sizes)).double()
    grid = torch.cartesian_prod(*[torch.linspace(-4, 4, 36).double()] * 2)
    weights = torch.stack([target.log_density(torch.cat([z, state[2:]])) for z in grid]).softmax(0)
    draws = torch.stack([(state := jump(target, state))[:2] for _ in range(1000)])
    assert_mean(draws.prod(1), weights @ grid.prod(1))
    assert_mean(draws.square().sum(1), weights @ grid.square().sum(1))


def test_alignment_undoes_turns_mirrors_and_shifts():
    reference = np.random.default_rng(0).normal(size=(8, 3))
    draws = reference @ stats.ortho_group.rvs(3, 5, random_state=0) + 4
    np.testing.assert_allclose(symmetry.align(draws, reference, True), [reference] * 5, atol=1e-9)


def test_refusals_point_to_svi():
    for table, options in (
        (np.zeros((101, 3)), {}),
        (curve(9)[0], {"coupling": "cell"}),
        ([[1, np.nan]] * 3, {}),
    ):
        with pytest.raises(ValueError, match="SVI"):
            run_nuts(table, 1, **options)
