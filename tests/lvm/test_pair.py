import copy
import math

import pyro
import pytest
import torch
from helpers import curve, double, rms
from pyro import poutine
from pyro.infer import SVI, Predictive, Trace_ELBO
from scipy import stats

from pyro_qep import QEPLVMGuide, QEPLVMModel


def stock(model, guide):
    return SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), Trace_ELBO())


@pytest.mark.parametrize(
    ("coupling", "encoder"), [("row", False), ("cell", False), ("joint", False), ("row", True)]
)
def test_stock_svi_finds_the_curve(coupling, encoder):
    table, clean, position = curve(60, noise=0.2)
    Y = double(table - table.mean(0))
    model = QEPLVMModel(60, 6, 1, q=1.5, coupling=coupling, n_inducing=10)
    guide = QEPLVMGuide(model, Y, encoder=encoder)
    rates = pyro.optim.Adam(lambda name: {"lr": 1e-3 if "encoder" in name else 0.05})
    svi = SVI(model, guide, rates, Trace_ELBO())
    for _ in range(150):
        svi.step(Y)
    X = guide.locals(model.rows(Y, None, None))[:, :1].detach()
    assert abs(stats.spearmanr(X, position).statistic) > 0.97
    assert model.noise.variance().item() == pytest.approx(0.04, rel=0.7)
    if coupling != "joint":
        draws = Predictive(model, {"X": X.expand(200, 60, 1)}, parallel=True)()["Y"]
        assert rms(draws.mean(0).numpy() + table.mean(0) - clean) < 0.13


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("coupling", ["row", "cell", "joint"])
def test_prior_predictive_variance(coupling, parallel):
    model = QEPLVMModel(8, 4, 2, q=1.5, coupling=coupling, n_inducing=5)
    tables = Predictive(model, num_samples=300, parallel=parallel)()["Y"]
    assert tables.shape[-2:] == (8, 4)
    assert tables.var() == pytest.approx(1 + model.noise.variance().item(), rel=0.1)


@pytest.mark.parametrize(("coupling", "d"), [("row", 2), ("joint", 6)])
def test_prior_and_guide_are_q_exponential(coupling, d):
    model = QEPLVMModel(3, 2, 2, q=1.5, coupling=coupling, n_inducing=3)
    v = 2 ** (4 / 3) * math.gamma(d / 2 + 4 / 3) / (d * math.gamma(d / 2))
    for part in (model, QEPLVMGuide(model)):
        law = poutine.trace(part).get_trace().nodes["X"]["fn"]
        r = law.sample((20000,)).reshape(-1, d).square().sum(-1)
        assert stats.kstest((v * r) ** 0.75, stats.chi2(d).cdf).pvalue > 1e-3
        assert stats.kstest(r, stats.chi2(d).cdf).pvalue < 1e-6


def test_two_pairs_do_not_disturb_each_other():
    Y, other = torch.randn(2, 10, 3).double()
    first = QEPLVMGuide(QEPLVMModel(10, 3, 2, n_inducing=4), Y)
    twin, second = copy.deepcopy(first), QEPLVMGuide(QEPLVMModel(10, 3, 2, n_inducing=4), other)
    before, steppers = first.loc.clone(), [stock(g.model, g) for g in (first, second, twin)]
    for step in range(4):
        torch.manual_seed(step)
        steppers[0].step(Y)
        steppers[1].step(other)
        pyro.clear_param_store()
    for step in range(4):
        torch.manual_seed(step)
        steppers[2].step(Y)
    assert torch.equal(first.loc, twin.loc) and not torch.equal(first.loc, before)
    assert not list(pyro.get_param_store().keys())


def test_what_the_joint_model_refuses():
    with pytest.warns(UserWarning, match="only rescales"):
        model = QEPLVMModel(4, 2, 1, coupling="joint")
    with pytest.raises(ValueError, match="minibatches"):
        model(torch.ones(2, 2), torch.arange(2))
    with pytest.raises(ValueError, match="missing"):
        model(torch.full((4, 2), math.nan))
    with pytest.raises(ValueError, match="above 2"):
        QEPLVMModel(4, 2, 1, q=2.5)
