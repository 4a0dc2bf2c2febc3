"""One table of cases through one battery."""

import math
import pickle

import numpy as np
import pytest
import torch
from distributions.forms import FORMS
from helpers import double
from scipy import integrate, stats

SHAPES = [(0.8, "unit"), (1.0, "none"), (1.5, "process"), (2.0, "none"), (4.0, "unit")]
pytestmark = [
    pytest.mark.parametrize("form", FORMS),
    pytest.mark.parametrize(("q", "scaling"), SHAPES),
]


def make(form, q, scaling):
    return FORMS[form][0](double(q), scaling), FORMS[form][1]


def radial_density(law, scale):
    """The density of log |whitened offset|, read from log_prob along one ray."""
    root, d = torch.linalg.cholesky(scale), len(scale)
    logs = torch.linspace(-24, 8, 6401, dtype=torch.float64)
    ray = logs.exp()[:, None] * (root @ torch.ones(d).double() / d**0.5)
    log_p = law.log_prob(law.loc + ray.reshape(-1, *law.event_shape))
    sphere = math.log(2) + d / 2 * math.log(math.pi) - math.lgamma(d / 2)
    return logs, log_p, (log_p + sphere + d * logs + root.logdet()).exp()


def test_normalisation_entropy_and_variance_by_quadrature(form, q, scaling):
    law, scale = make(form, q, scaling)
    logs, log_p, density = radial_density(law, scale)
    assert integrate.trapezoid(density, logs) == pytest.approx(1, abs=2e-4)
    assert integrate.trapezoid(-density * log_p, logs) == pytest.approx(
        law.entropy().item(), abs=3e-3
    )
    factor = integrate.trapezoid(density * (2 * logs).exp(), logs) / len(scale)
    torch.testing.assert_close(law.variance.flatten(), factor * scale.diag(), rtol=1e-4, atol=0)
    assert scaling != "unit" or factor == pytest.approx(1, rel=1e-4)


def test_sampler_fits_density(form, q, scaling):
    law, scale = make(form, q, scaling)
    logs, _, density = radial_density(law, scale)
    cdf = integrate.cumulative_trapezoid(density, logs, initial=0)
    offsets = (law.sample((4000,)) - law.mean).reshape(4000, -1)
    white = torch.linalg.solve(torch.linalg.cholesky(scale), offsets.T).T
    lengths = white.norm(dim=-1)
    assert stats.kstest(lengths.log(), lambda x: np.interp(x, logs, cdf)).pvalue > 1e-3
    directions = white / lengths[:, None]
    assert directions.mean(0).abs().max() < 4 / 4000**0.5
    assert (
        directions.T @ directions / 4000 - torch.eye(len(scale)) / len(scale)
    ).abs().max() < 0.025


def test_gradients_in_q_and_value(form, q, scaling):
    value = make(form, q, scaling)[0].sample().requires_grad_()

    def outputs(q, value):
        law = FORMS[form][0](q, scaling)
        torch.manual_seed(1)
        return law.log_prob(value), law.entropy(), law.rsample()

    assert torch.autograd.gradcheck(outputs, (double(q).requires_grad_(), value), rtol=5e-3)


def test_shapes_and_pickling(form, q, scaling):
    law, _ = make(form, [q, 1.1], scaling)
    assert law.batch_shape == (2,)
    wide = pickle.loads(pickle.dumps(law.expand((4, 2))))
    draws = wide.rsample((5,))
    assert draws.shape == (5, 4, 2, *law.event_shape)
    assert wide.entropy().shape == (4, 2)
    assert not torch.equal(draws[:, 0], draws[:, 1])
    torch.testing.assert_close(
        wide.log_prob(draws)[..., 0], make(form, q, scaling)[0].log_prob(draws[:, :, 0])
    )
    torch.testing.assert_close(wide.to_event(1).log_prob(draws), law.log_prob(draws).sum(-1))


def test_at_loc_and_against_the_gaussian(form, q, scaling):
    law, scale = make(form, q, scaling)
    if q != 2:
        assert law.log_prob(law.loc) == (2 - q) * math.inf
        return
    gaussian = torch.distributions.MultivariateNormal(law.loc.flatten(), scale)
    values = torch.cat([law.sample((5,)), law.loc[None]])
    torch.testing.assert_close(law.log_prob(values), gaussian.log_prob(values.reshape(6, -1)))
    torch.testing.assert_close(law.entropy(), gaussian.entropy())
