"""What a user writes in Pyro is what gets fitted, and what new rows, scores and draws follow."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import curve, double, rms
from pyro import poutine
from pyro.infer import Trace_ELBO
from scipy import stats

from pyro_qep import QEPLVM, QEPLVMGuide, QEPLVMModel, parts
from pyro_qep.inference.train.objective import natural_bound
from pyro_qep.inference.train.optimisers import SharedAdam

pytestmark = pytest.mark.filterwarnings("ignore:All .* latent axes", "ignore:The bound was still")
OPTIONS = {"n_inducing": 12, "max_iter": 200, "init": "pca", "random_state": 0, "verbose": False}
NOISE = 0.1


def latents(model, *arguments):
    return poutine.trace(QEPLVMModel.forward).get_trace(model, *arguments).nodes["X"]["value"]


class Labelled(QEPLVMModel):
    def forward(self, Y=None, index=None, extra=None):
        X = latents(self, Y, index)
        with pyro.plate("labels", self.n_rows, subsample=index):
            pyro.sample("label", dist.Normal(X[:, 0], NOISE), obs=extra["label"] if extra else None)


def estimator(model_class, n_components=2, **options):
    own = type("Own", (QEPLVM,), {"model_class": model_class})
    return own(n_components, **OPTIONS | options)


def labelled(n_rows, seed=0):
    """The label is unrelated to the table, so only its own site can put it in X."""
    return curve(n_rows, seed=seed)[0], np.random.default_rng(seed + 9).normal(size=n_rows)


@pytest.fixture(scope="module")
def supervised():
    table, label = labelled(200)
    return estimator(Labelled).fit(table, extra={"label": label})


def test_the_latents_follow_an_observed_site(supervised):
    assert np.corrcoef(supervised.latent_mean_[:, 0], labelled(200)[1])[0, 1] > 0.95
    assert supervised.model_.latents.mixture is None


def test_labels_stay_with_their_rows_in_a_pilot_and_in_minibatches():
    table, label = labelled(2500)
    lvm = estimator(Labelled, batch_size=500, max_iter=120).fit(table, extra={"label": label})
    assert np.corrcoef(lvm.latent_mean_[:, 0], label)[0, 1] > 0.95


def test_new_rows_take_the_site_or_go_without(supervised):
    """The table says nothing of the first axis, so there the model is two Gaussians."""
    (table, label), first = labelled(40, 1), list(supervised.axis_order_).index(0)
    scale, extra = supervised.model_.lengthscale[0].item(), {"label": label}
    mean, std = (p[:, first] * scale for p in supervised.transform(table, True, extra=extra))
    assert rms(mean - label) < NOISE and np.median(std) == pytest.approx(NOISE, rel=0.2)
    assert np.median(supervised.transform(table, True)[1][:, first] * scale) > 0.6
    gain = supervised.score(table, extra=extra) - supervised.score(table)
    assert gain == pytest.approx(stats.norm.logpdf(label).mean(), abs=0.35)


def test_a_label_fills_gaps():
    table, clean, position = curve(150)
    lvm = estimator(Labelled, 1).fit(table, extra={"label": position})
    filled = lvm.impute(np.full((20, 6), np.nan), extra={"label": position[:20]})
    assert rms(filled - clean[:20]) < 1.6 * NOISE  # the curve's steepest slope


def test_a_subclass_is_saved_and_loaded_by_its_own_class(supervised, tmp_path):
    supervised.save(path := tmp_path / "model.qep", data=True)
    with pytest.raises(
        ValueError, match="model_class Labelled, and this estimator has QEPLVMModel"
    ):
        QEPLVM.load(path)
    (table, label), loaded = labelled(5, 1), type(supervised).load(path)
    found = (m.score_samples(table, extra={"label": label}) for m in (loaded, supervised))
    np.testing.assert_allclose(*found)
    assert loaded.to_arviz(num_samples=2).posterior["X"].shape == (1, 2, 200, 2)


@pytest.mark.parametrize(
    ("lvm", "extra", "message"),
    [
        (QEPLVM(), {"label": np.zeros(30)}, "model_class"),
        (estimator(Labelled), {"label": np.zeros(29)}, "each of 30 rows"),
        (estimator(Labelled), {"label": ["a"] * 30}, "numbers"),
        (estimator(Labelled), None, "'label' has no data"),
        (estimator(Labelled, latent_prior="mixture"), {"label": np.zeros(30)}, "of your own"),
    ],
)
def test_what_cannot_be_done_is_refused(lvm, extra, message):
    with pytest.raises(ValueError, match=message):
        lvm.fit(curve(30)[0], extra=extra)


def test_labels_kept_outside_the_model_are_refused():
    table, label = labelled(100)

    class Closed(QEPLVMModel):
        def forward(self, Y=None, index=None):
            own = torch.tensor(label)[slice(None) if index is None else index]
            pyro.sample(
                "label", dist.Normal(latents(self, Y, index)[:, 0], 0.1).to_event(1), obs=own
            )

    with pytest.raises(ValueError, match=r"fails on new rows.*extra="):
        estimator(Closed).fit(table)


def test_own_parameters_are_trained_and_saved(tmp_path):
    class Headed(QEPLVMModel):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.head = torch.nn.Linear(self.n_components, 1)

        def forward(self, Y=None, index=None, extra=None):
            spread = pyro.param("spread", torch.tensor(1.0), constraint=dist.constraints.positive)
            law = dist.Normal(self.head(latents(self, Y, index))[:, 0], spread)
            pyro.sample("label", law.to_event(1), obs=extra["label"] if extra else None)

    table, _, position = curve(150)
    extra = {"label": position + 0.3 * np.random.default_rng(1).normal(size=150)}
    (lvm := estimator(Headed, 1).fit(table, extra=extra)).save(tmp_path / "model.qep")
    loaded = type(lvm).load(tmp_path / "model.qep")
    assert loaded.model_.param_spread.exp().item() == pytest.approx(0.3, rel=0.25)
    assert loaded.score(table, extra=extra) == pytest.approx(lvm.score(table, extra=extra))
    assert "spread" not in pyro.get_param_store()


def test_a_shared_site_is_no_rows_own_whatever_its_shape():
    class Model(QEPLVMModel):
        def forward(self, Y=None, index=None):
            pyro.factor("three", torch.full((3,), -50.0))
            return super().forward(Y, index)

    table = curve(30)[0]
    lvm = estimator(Model, max_iter=5).fit(table)
    np.testing.assert_allclose(lvm.score_samples(table[:3]), lvm.score_samples(table[:5])[:3])


@pytest.mark.parametrize("rows_first", [True, False])
def test_a_site_with_as_many_numbers_a_row_as_there_are_rows(rows_first):
    class Model(QEPLVMModel):
        def forward(self, Y=None, index=None, extra=None):
            latents(self, Y, index)
            if extra:
                pyro.factor("three", extra["three"] if rows_first else extra["three"].T)

    table = curve(30)[0]
    three = np.random.default_rng(0).normal(size=(30, 3))
    lvm = estimator(Model, max_iter=5).fit(table, extra={"three": three})
    for count in (1, 2, 3, 4):
        found = lvm.score_samples(table[:count], extra={"three": three[:count]})
        gain = found - lvm.score_samples(table[:count])
        np.testing.assert_allclose(gain, three[:count].sum(1), atol=1e-6)


def test_an_overridden_prior_counts_everywhere():
    class Shifted(parts.Latents):
        def prior(self, rows):
            return dist.Normal(torch.full((self.n_axes,), 4.0), 0.5).to_event(1)

    class Model(QEPLVMModel):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.latents = Shifted(self.n_rows, self.n_components, 2, dtype=self.origin.dtype)

    table = curve(150)[0]
    lvm = estimator(Model, 1, q=2).fit(table)
    assert lvm.latent_mean_.mean() == pytest.approx(4, abs=0.2)
    scale = lvm.model_.lengthscale.item()
    mean, std = (part * scale for part in lvm.transform(np.full((1, 6), np.nan), True))
    assert mean.item() == pytest.approx(4, abs=0.02) and std.item() == pytest.approx(0.5, rel=0.05)
    grid = np.linspace(1.5, 6.5, 2000)[:, None]
    centre, doubt = lvm.inverse_transform(grid / scale, return_std=True)
    weights = stats.norm.pdf(grid[:, 0], 4, 0.5) * 5 / 1999
    laws = stats.norm(centre, np.hypot(doubt, lvm.noise_std_))
    exact = [np.log(laws.pdf(row).prod(1) @ weights) for row in table[:10]]
    np.testing.assert_allclose(lvm.score_samples(table[:10]), exact, atol=0.15)
    drawn = lvm.sample(2000, 0, noise=False)
    assert (np.abs(drawn.mean(0) - weights @ centre) < 4 * drawn.std(0) / 2000**0.5).all()


def test_a_factor_on_x_reweighs_the_draws():
    class Positive(QEPLVMModel):
        def forward(self, Y=None, index=None):
            pyro.factor("wall", -100 * latents(self, Y, index)[:, 0].clamp(max=0).square())

    lvm = estimator(Positive, 1, q=2, max_iter=60).fit(curve(60)[0])
    found = lvm.transform(lvm.sample(100, 0, noise=False)) * lvm.model_.lengthscale.item()
    assert (found > -0.25).mean() > 0.95


def test_an_overridden_law_replaces_the_closed_forms():
    class Wide(parts.RowNoise):
        def law(self, f, rows):
            return dist.Normal(f, 2.0)

    layer, Y = parts.Layer(parts.SparseMapping(1, 6, n_inducing=4), Wide(6)), double(curve(9)[0])
    f, rows = layer.at(torch.randn(9, 1).double(), parts.Rows.of(Y))
    exact = (dist.Normal(f.mean, 2.0).log_prob(Y) - f.variance / 8).sum(-1)
    torch.testing.assert_close(layer.likelihood.expected_log_density(f, rows), exact)
    variance = layer.likelihood.predictive().moments(f, rows)[1]
    torch.testing.assert_close(variance, (f.variance + 4).expand(9, 6))


@pytest.mark.parametrize("noise", [parts.RowNoise, parts.CellNoise])
def test_the_closed_forms_are_the_law(noise):
    noise, (f, Y) = noise(4, 1.3, floor=0), torch.randn(2, 5, 4).double()
    plain = parts.Likelihood.log_density(noise, f, parts.Rows.of(Y))
    torch.testing.assert_close(noise.log_density(f, parts.Rows.of(Y)), plain)


def test_a_poisson_column_of_ones_own_gets_raw_values(tmp_path):
    class Poisson(parts.Likelihood):
        def law(self, f, rows):
            return dist.Poisson(f.exp())

    table, _, position = curve(200)
    table[:, 0] = np.random.default_rng(0).poisson(rate := 40 * np.exp(position))
    lvm = QEPLVM(1, likelihood={0: Poisson()}, **OPTIONS).fit(table)
    holed = np.where(np.arange(6) == 0, np.nan, table)
    assert rms(np.log(lvm.impute(holed)[:, 0] / rate)) < rms(np.log(table[:, 0] / rate))
    lvm.save(tmp_path / "model.qep")
    loaded = QEPLVM.load(tmp_path / "model.qep", likelihood=Poisson())
    assert loaded.score(table[:9]) == pytest.approx(lvm.score(table[:9]))


def test_a_step_size_does_not_depend_on_a_name():
    names = "encoder", "inducing", "net"
    kernel = torch.nn.ModuleDict({name: torch.nn.Linear(1, 1) for name in names})
    assert SharedAdam(kernel, []).rates.unique().numel() == 1


PARTS = {
    "row": {},
    "cell": {"coupling": "cell"},
    "joint": {"coupling": "joint"},
    "hidden": {"hidden": (2,)},
    "time": {"time": torch.arange(12.0)},
    "views": {"views": [[0, 2], [1, 3]]},
    "kinds": {"likelihood": ["continuous", "counts", ("ordinal", 3), ("categorical", 3)]},
    "covariates": {"n_covariates": 1, "covariate_effect": "kernel"},
    "prior by row": {"prior_mean": torch.linspace(-1, 1, 24).view(12, 2)},
    "a user's site": {},
}


@pytest.mark.parametrize(
    ("part", "batch"), [(p, b) for p in PARTS for b in (12, 5) if (p, b) != ("joint", 5)]
)
def test_the_trainers_bound_is_trace_elbo(part, batch):
    Y, index = torch.randint(3, (12, 4)).double(), torch.arange(2, 7) if batch < 12 else None
    model = (Labelled if "user" in part else QEPLVMModel)(
        12, 4, 2, q=1.5, n_inducing=4, **PARTS[part]
    )
    guide = QEPLVMGuide(model, Y)
    Y, side = Y if index is None else Y[index], {}
    side |= {"covariates": torch.randn(batch, 1).double()} if model.n_covariates else {}
    rows = model.rows(Y, index, **side)
    if "user" in part:
        side["extra"] = {"label": rows.side.setdefault("extra.label", torch.randn(batch).double())}
    normal, local = torch.randn(batch, len(model.origin)).double(), guide.locals(rows)
    X, widths = guide.draw(local, normal, rows)[0], model.latents.widths
    drawn = dict(zip(widths, X.split(list(widths.values()), -1), strict=True))

    class Drawn(poutine.messenger.Messenger):
        def _pyro_sample(self, msg):
            msg["value"] = drawn.get(msg["name"], msg["value"])

    before, free = [x.mapping.guide.value for x in model.layers], [*model.parameters(), guide.loc]
    own, shared, _ = natural_bound(guide, local, normal, rows)
    fast = torch.autograd.grad(own * rows.scale + shared, free, retain_graph=True)
    for layer, inducing in zip(model.layers, before, strict=True):
        layer.adopt(inducing)
    with pyro.validation_enabled(False):
        plain = -Trace_ELBO().differentiable_loss(model, Drawn()(guide), Y, index, **side)
    torch.testing.assert_close(own * rows.scale + shared, plain)
    torch.testing.assert_close(fast, torch.autograd.grad(plain, free), rtol=1e-6, atol=1e-6)
