"""Latent sites of one's own, and priors on the kernel, under the estimator's autoguide."""

import copy

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import curve, double, quick, rms
from pyro import poutine
from pyro.infer import Trace_ELBO
from scipy import stats

from pyro_qep import QEPLVM, QEPLVMModel, kernels
from pyro_qep.lvm import evaluate

pytestmark = pytest.mark.filterwarnings("ignore:All .* latent axes", "ignore:The bound was still")
OPTIONS = {"n_inducing": 8, "max_iter": 300, "init": "pca", "random_state": 0, "verbose": False}
TABLE, CLEAN, _ = curve(60, noise=0.1)
COUNTS = np.random.default_rng(0).poisson(3, 60).astype(float)


def estimator(body, **options):
    class Model(QEPLVMModel):
        def forward(self, Y=None, index=None, extra=None):
            super().forward(Y, index)
            body(pyro.plate("own", self.n_rows, subsample=index), extra or {})

    return type("Own", (QEPLVM,), {"model_class": Model})(1, **OPTIONS | options)


def poisson(plate, extra):
    rate = pyro.sample("rate", dist.Gamma(2.0, 1.0))
    pyro.deterministic("wait", 1 / rate)
    with plate:
        pyro.sample("count", dist.Poisson(rate), obs=extra.get("count"))


@pytest.fixture(scope="module", params=[None, 20])
def shared(request):
    return estimator(poisson, batch_size=request.param, tol=0).fit(TABLE, extra={"count": COUNTS})


def test_a_shared_site_has_its_conjugate_posterior(shared):
    exact = stats.gamma(2 + COUNTS.sum(), scale=1 / 61)
    data = shared.to_arviz(num_samples=150, random_state=0)
    rate = data.posterior["rate"]
    assert abs(rate.mean() - exact.mean()) < exact.std()
    assert 1 / 1.6 < rate.std() / exact.std() < 1.6
    np.testing.assert_allclose(data.posterior["wait"], 1 / rate)
    assert data.observed_data["count"].dims == ("row",)
    assert abs(data.posterior_predictive["count"].mean() - rate.mean()) < 0.1


def test_new_rows_and_a_saved_model_have_the_median(shared, tmp_path):
    shared.save(tmp_path / "model.qep")
    loaded = type(shared).load(tmp_path / "model.qep")
    gain = loaded.score_samples(TABLE[:4], extra={"count": COUNTS[:4]})
    gain -= shared.score_samples(TABLE[:4])
    rate = shared.model_.own.shared("rate").loc.exp().item()
    np.testing.assert_allclose(gain, stats.poisson(rate).logpmf(COUNTS[:4]), atol=1e-4)


def assert_trace_elbo(lvm, extra, index):
    """The terms of the trainer's run are those of Pyro's loss, at the values of one guide trace."""
    guide = copy.deepcopy(lvm.guide_)
    model, own = guide.model, guide.model.own
    Y = double(TABLE)[index]
    extra = {name: double(part)[index] for name, part in extra.items()}
    trace = poutine.trace(guide).get_trace(Y, index, extra=extra)
    X = [trace.nodes["X"]["value"]]
    X += [
        (trace.nodes[n]["value"].log() - start).view(len(Y), -1) for n, start in own.by_row.items()
    ]
    X = torch.cat(X, -1)
    rows = model.rows(Y, index)
    rows.side |= {"index": index} | {f"extra.{name}": part for name, part in extra.items()}
    loc, log_scale = guide.locals(rows).chunk(2, -1)
    local = dist.Normal(loc, log_scale.exp()).log_prob(X).sum()
    generator = torch.Generator().manual_seed(5)
    run = evaluate(model, X, rows, generator=generator)
    found = sum(t.sum() * (rows.scale if t.dim() else 1) for t in run.terms().values())
    values = {"X": X[:, :1]} | {name: guided.value for name, guided in run.guided.items()}

    def by_hand(Y, index, extra):
        with pyro.plate("rows", 60, subsample=index):
            law = dist.Normal(loc[:, :1], log_scale[:, :1].exp()).to_event(1)
            pyro.sample("X", dist.Delta(values["X"], law.log_prob(values["X"]), 1))
        for name in run.guided:
            site, value = own.shared(name), values[name]
            if site is None:
                law = dist.LogNormal(loc[:, 1] + own.by_row[name], log_scale[:, 1].exp())
                with pyro.plate("own", 60, subsample=index):
                    pyro.sample(name, dist.Delta(value, law.log_prob(value)))
            else:
                law = dist.LogNormal(site.loc, site.log_scale.exp()).to_event()
                pyro.sample(name, dist.Delta(value, law.log_prob(value), value.dim()))

    expected = -Trace_ELBO().loss(model, by_hand, Y, index, extra=extra)
    assert (found - local * rows.scale).item() == pytest.approx(expected)
    for name in run.guided:  # The guide's own sites have those densities too.
        site, node = own.shared(name), trace.nodes[name]
        mean, std = (
            (loc[:, 1] + own.by_row[name], log_scale[:, 1])
            if site is None
            else (site.loc, site.log_scale)
        )
        expected = dist.LogNormal(mean, std.exp()).log_prob(node["value"]).sum()
        torch.testing.assert_close(node["fn"].log_prob(node["value"]).sum(), expected)
        assert node["scale"] == (rows.scale if site is None else 1)


def test_the_bound_is_trace_elbo():
    kernel = kernels.RBF(1, lengthscale=dist.Gamma(4.0, 4.0))
    lvm = estimator(poisson, kernel=kernel, q=2, max_iter=3, dtype="float64")
    assert_trace_elbo(
        lvm.fit(TABLE, extra={"count": COUNTS}), {"count": COUNTS}, torch.arange(5, 25)
    )


@pytest.mark.parametrize("centre", [0.7, 3.0])
def test_a_prior_holds_a_lengthscale(centre, tmp_path):
    kernel = kernels.RBF(2, lengthscale=dist.LogNormal(double([centre, 20]).log(), 0.02))
    lvm = quick(TABLE, kernel=kernel, n_inducing=12, views={"a": [0, 1, 2], "b": [3, 4, 5]})
    np.testing.assert_allclose(lvm.model_.lengthscale, [centre, 20], rtol=0.15)
    assert rms(lvm.inverse_transform(lvm.transform(TABLE)) - CLEAN) < 0.1
    lvm.save(tmp_path / "model.qep")
    loaded = QEPLVM.load(tmp_path / "model.qep", kernel=kernel)
    assert loaded.score(TABLE[:5]) == pytest.approx(lvm.score(TABLE[:5]))
    draws = lvm.to_arviz(num_samples=20).posterior["Y2.kernel.lengthscale"]
    assert 0 < np.log(draws[0, :, 0]).std() < 0.1


def discrete(plate, extra):
    pyro.sample("kind", dist.Bernoulli(0.5))


def sideways(plate, extra):
    with plate as index:
        pyro.sample("z", dist.Normal(torch.zeros(5, len(index)), 1.0))


def subsampled(plate, extra):
    with pyro.plate("groups", 10, subsample=torch.arange(4)):
        pyro.sample("z", dist.Normal(0.0, 1.0))


@pytest.mark.parametrize(
    ("body", "message"),
    [(discrete, "'kind'.*not continuous"), (sideways, "'z'.*first"), (subsampled, "'z' is subs")],
)
def test_what_has_no_guide_is_refused(body, message):
    with pytest.raises(ValueError, match=message):
        estimator(body).fit(TABLE)


def overdispersed(plate, extra):
    with plate:
        rate = pyro.sample("rate", dist.Gamma(6.0, 2.0))
        pyro.sample("count", dist.Poisson(rate), obs=extra.get("count"))


def test_a_site_for_each_row_has_its_conjugate_posterior(tmp_path):
    extra = {"count": COUNTS}
    lvm = estimator(overdispersed, q=2, tol=0, max_iter=400, dtype="float64")
    lvm.fit(TABLE, extra=extra)
    assert_trace_elbo(lvm, extra, torch.arange(5, 25))
    assert lvm.embedding_.shape == (60, 1) and lvm.sample(3).shape == (3, 6)
    lvm.save(tmp_path / "model.qep")
    loaded = type(lvm).load(tmp_path / "model.qep")
    exact = stats.gamma(6 + COUNTS, scale=1 / 3)
    draws = {"num_samples": 240, "random_state": 0}
    for data in (lvm.to_arviz(**draws), loaded.to_arviz(TABLE, extra=extra, **draws)):
        rate = data.posterior["rate"].isel(chain=0)
        assert rms((rate.mean("draw") - exact.mean()) / exact.std()) < 0.4
        assert (rate.std("draw") / exact.std()).mean() == pytest.approx(1, abs=0.15)
    gain = loaded.score_samples(TABLE, extra=extra) - loaded.score_samples(TABLE)
    assert rms(gain - stats.nbinom(6, 2 / 3).logpmf(COUNTS)) < 0.1
    with pytest.raises(ValueError, match=r"'rate'.*time"):
        estimator(overdispersed).fit(TABLE, extra=extra, time=np.arange(60))


@pytest.mark.usefixtures("hurried")
@pytest.mark.parametrize("options", [{"batch_size": 20}, {"encoder": True}, {"init": "auto"}])
def test_a_site_for_each_row_goes_with_other_options(options):
    table = np.where(np.eye(60, 6), np.nan, TABLE)
    lvm = estimator(overdispersed, max_iter=4, **options).fit(table, extra={"count": COUNTS})
    found = lvm.transform(table[:3]), lvm.impute(table[:3]), lvm.map_, lvm.loadings_
    assert all(np.isfinite(part).all() for part in found) and found[0].shape == (3, 1)
