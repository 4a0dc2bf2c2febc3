"""The pair among other Pyro code, and parts of a user's own."""

import copy

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import curve, double, quick, rms
from pyro import poutine
from pyro.contrib.autoname import scope
from pyro.infer import SVI, Predictive, Trace_ELBO
from regression import regress
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern
from student_t import StudentT

from pyro_qep import QEPLVM, QEPLVMGuide, QEPLVMModel, kernels
from pyro_qep.parts import Rows

TABLE, CLEAN, POSITION = curve(60, noise=0.1)
Y = double(TABLE - TABLE.mean(0))


def pair(table=Y, **options):
    model = QEPLVMModel(*table.shape, 1, **{"q": 1.5, "n_inducing": 10} | options)
    return model, QEPLVMGuide(model, table)


def train(model, guide, *arguments, steps=120):
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), Trace_ELBO())
    return [svi.step(*arguments) for _ in range(steps)]


def same(module, state):
    return all(torch.equal(part, state[name]) for name, part in module.state_dict().items())


def test_evaluating_a_density_changes_nothing():
    model, guide = pair()
    train(model, guide, Y, steps=5)
    before = copy.deepcopy(model.state_dict())
    for _ in range(2):
        Trace_ELBO().loss(model, guide, Y)
        Trace_ELBO().differentiable_loss(model, guide, Y).backward()
    assert same(model, before)
    guide.natural_step(Y)
    assert not same(model, before)


def test_two_scoped_pairs_both_train():
    pairs = {"a": (*pair(), Y), "b": (*pair(2 * Y), 2 * Y)}

    def both(which):
        return lambda: [scope(parts[which], name)(parts[2]) for name, parts in pairs.items()]

    train(both(0), both(1))
    for (model, _, _), noise in zip(pairs.values(), (0.1, 0.2), strict=True):
        assert model.noise.variance().sqrt().item() == pytest.approx(noise, rel=0.35)


def test_a_guide_for_new_rows_leaves_a_frozen_model_alone():
    model, guide = pair()
    train(model, guide, Y)
    before = copy.deepcopy(model.requires_grad_(False).state_dict())
    table, clean, _ = curve(25, noise=0.1, seed=1)
    new = double(table - TABLE.mean(0))
    guide = QEPLVMGuide(model, new)
    train(model, guide, new, steps=40)
    assert same(model, before)
    assert rms(model.decoder(guide.loc.detach()).mean.numpy() + TABLE.mean(0) - clean) < 0.08


@pytest.mark.parametrize("centre", [0.4, 4.0])
def test_a_prior_holds_a_lengthscale(centre):
    prior = dist.LogNormal(double(centre).log(), 0.01)
    model, rows = pair(kernel=kernels.RBF(1, lengthscale=prior))

    def guide(Y):
        where = pyro.param("where", torch.ones(1).double(), constraint=dist.constraints.positive)
        pyro.sample("kernel.lengthscale", dist.Delta(where, event_dim=1))
        rows(Y)

    train(model, guide, Y, steps=100)
    assert pyro.param("where").item() == pytest.approx(centre, rel=0.1)


def test_a_head_on_x_is_trained_by_stock_svi():
    model, guide = pair()

    def headed(Y):
        X = poutine.trace(model).get_trace(Y).nodes["X"]["value"]
        slope = pyro.param("slope", double(0.0))
        pyro.sample("head", dist.Normal(slope * X[:, 0], 0.2).to_event(1), obs=double(POSITION))

    train(headed, guide, Y)
    assert rms((pyro.param("slope") * guide.loc[:, 0]).detach().numpy() - POSITION) < 0.15


def test_the_estimator_runs_a_subclass_of_the_model():
    class Pulled(QEPLVMModel):
        def forward(self, Y=None, index=None):
            pyro.factor("pull", -1e4 * (self.decoder.kernel.log_variance - 2).square())
            return super().forward(Y, index)

    class Mine(QEPLVM):
        model_class = Pulled

    lvm = Mine(1, n_inducing=10, max_iter=150, tol=0, init="pca", random_state=0, verbose=False)
    assert lvm.fit(TABLE).model_.decoder.kernel.log_variance.item() == pytest.approx(2, abs=0.05)


def test_a_student_t_of_ones_own_trains_embeds_and_reloads(tmp_path):
    generator = np.random.default_rng(0)
    table, clean, _ = curve(200, 8)
    table += 3 * (generator.random(table.shape) < 0.04)
    options = {"n_components": 1, "max_iter": 250, "init": "isomap"}
    own = quick(table[:150], likelihood=StudentT(), batch_size=75, **options)
    gaussian = quick(table[:150], q=2, **options)
    ours, theirs = (m.inverse_transform(m.transform(table[150:])) for m in (own, gaussian))
    assert rms(ours - clean[150:]) < 0.4 * rms(theirs - clean[150:])
    own.save(tmp_path / "own.qep")
    with pytest.raises(ValueError, match="likelihood="):
        QEPLVM.load(tmp_path / "own.qep")
    loaded = QEPLVM.load(tmp_path / "own.qep", likelihood=StudentT())
    assert loaded.score(table[150:]) == pytest.approx(own.score(table[150:]))


def test_a_layer_with_observed_inputs_is_gaussian_process_regression_at_two():
    inputs = torch.rand(40, 1).double()
    outputs = (6 * inputs).sin() + 0.2 * torch.randn(40, 1)
    layer = regress(inputs, outputs, 2, steps=30)
    f = layer.natural_step(*layer.at(inputs, Rows.of(outputs)))
    kernel, noise = layer.mapping.kernel, layer.likelihood.variance().item()
    theirs = ConstantKernel(kernel.variance.item()) * Matern(kernel.lengthscale.item(), nu=1.5)
    exact = GaussianProcessRegressor(theirs, alpha=noise, optimizer=None).fit(inputs, outputs)
    mean, std = exact.predict(inputs, return_std=True)
    np.testing.assert_allclose(f.mean.detach()[:, 0], mean, atol=0.01)
    np.testing.assert_allclose(f.variance.detach()[:, 0].sqrt(), std, atol=0.01)


@pytest.mark.parametrize(
    "options", [{"hidden": (2,)}, {"time": double(POSITION)}, {"views": [[0, 2, 4], [1, 3, 5]]}]
)
def test_stock_svi_trains_the_richer_pairs_and_predictive_samples_them(options):
    model, guide = pair(**options)
    train(model, guide, Y)
    assert abs(stats.spearmanr(guide(Y).detach()[:, 0], POSITION).statistic) > 0.9
    draws = Predictive(model.eval(), guide=guide, num_samples=30, return_sites=["_RETURN"])
    assert rms(draws()["_RETURN"].mean(0).numpy() + TABLE.mean(0) - CLEAN) < 0.09
    assert Predictive(model, num_samples=2)()["X"].shape[-2:] == (60, 1)
