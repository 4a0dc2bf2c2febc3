"""A gap's stand-in is harmless under any law."""

import pytest
import torch
from helpers import double
from torch import distributions as dist

from pyro_qep.data.rows import Rows
from pyro_qep.parts import Likelihood

LAWS = {
    "gamma": lambda f: dist.Gamma(2.0, f.exp()),
    "log-normal": lambda f: dist.LogNormal(f, 1.0),
    "beta": lambda f: dist.Beta(f.exp(), 2.0),
    "pareto": lambda f: dist.Pareto(0.1 + f.sigmoid() / 10, 2.0),
    "poisson": lambda f: dist.Poisson(f.exp(), validate_args=False),
}


@pytest.mark.parametrize("name", LAWS)
def test_a_gap_adds_nothing(name):
    class Own(Likelihood):
        def law(self, f, rows):
            return LAWS[name](f)

    f, table = torch.randn(2, 2, dtype=torch.float64).requires_grad_(), double([[0.3, 0.6]] * 2)
    whole = LAWS[name](f).log_prob(table.clone())
    table[1, 0] = torch.nan
    found, expected = Own().log_density(f, Rows.of(table)).sum(), whole[table > 0].sum()
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(total, f) for total in (found, expected)))
