"""Gaps mended one by one, against the masked computation."""

from dataclasses import replace

import pytest
import torch

from pyro_qep.parts import Layer, RowNoise, Rows, SparseMapping
from pyro_qep.parts.likelihoods.frames import ByColumn


@pytest.fixture(params=["shared", "column"])
def case(request):
    noise = RowNoise(30, 1.5, kind="auto")
    if request.param == "column":
        noise.slot.value = ByColumn(*(torch.randn(2, 30).double() / 2).exp())
    X, Y = torch.randn(40, 2).double().requires_grad_(), torch.randn(40, 30).double()
    Y[[0, 0, 7], [1, 5, 5]] = torch.nan
    masked = Rows.of(Y)
    few = replace(masked, gaps=Y.isnan().double().mean(0))
    assert few.few_gaps and not masked.few_gaps
    layer = Layer(SparseMapping(2, 30, n_inducing=6), noise)
    layer.adopt(layer.natural_step(*layer.at(X, masked)).inducing)
    return layer, X, masked, few


def test_the_bound_and_its_gradient_are_the_masked_ones(case):
    layer, X, *both = case
    found = [layer.likelihood.expected_log_density(*layer.at(X, rows)) for rows in both]
    torch.testing.assert_close(*found)
    torch.testing.assert_close(*(torch.autograd.grad(terms.sum(), X)[0] for terms in found))


@pytest.mark.parametrize("basis", [False, True])
def test_natural_steps_reach_the_masked_optimum(case, basis):
    layer, X, masked, few = case
    turn, means = torch.linalg.qr(torch.randn(30, 30).double()).Q if basis else None, []
    for rows in (masked, replace(few, basis=turn)):
        for _ in range(40):
            layer.adopt(layer.natural_step(*layer.at(X, rows)).inducing)
        means.append(layer.mapping.guide.value.mean)
    torch.testing.assert_close(*means, atol=2e-3, rtol=0)
