"""Pyro's masks, scales and parameters, in the pair and in the estimator."""

import copy

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import curve, double, rms
from pyro import poutine
from pyro.infer import Trace_ELBO

from pyro_qep import QEPLVM, QEPLVMGuide, QEPLVMModel
from pyro_qep.inference.train.objective import natural_bound
from pyro_qep.lvm import evaluate

pytestmark = pytest.mark.filterwarnings("ignore:All .* latent axes", "ignore:The bound was still")
COUNTS = torch.tensor([1, 0, 2, 1, 3, 0, 1, 2])


def weighted(part, counts=COUNTS):
    """Half of what the table would give with each row repeated."""
    scaled = poutine.scale(part, scale=counts.clamp(min=1).double())
    return poutine.scale(poutine.mask(scaled, mask=counts > 0), scale=0.5)


def at(X):
    def guide(Y, index=None):
        with pyro.plate("rows", len(X), subsample=index):
            pyro.sample("X", dist.Delta(X if index is None else X[index], event_dim=1))

    return guide


@pytest.mark.parametrize(
    "options", [{}, {"coupling": "cell"}, {"likelihood": "counts"}, {"views": [[0], [1, 2]]}]
)
def test_weights_are_copies_of_rows(options):
    Y, X = torch.randint(1, 4, (8, 3)).double(), torch.randn(8, 2).double()
    index = torch.repeat_interleave(COUNTS)
    model, twin = (QEPLVMModel(n, 3, 2, q=1.5, n_inducing=4, **options) for n in (8, len(index)))
    found = Trace_ELBO().differentiable_loss(weighted(model), weighted(at(X)), Y)
    expected = Trace_ELBO().differentiable_loss(twin, at(X[index]), Y[index]) / 2
    torch.testing.assert_close(found, expected)
    for layer, other in zip(model.layers, twin.layers, strict=True):
        torch.testing.assert_close(*(x._offer[1].inducing.mean for x in (layer, other)))


def test_the_noise_is_refitted_on_weighted_rows():
    counts = torch.tensor([0, 1, 3] * 10)
    Y, X = torch.randn(30, 3).double() * double([1, 2, 5]), torch.randn(30, 1).double()
    Y[counts == 0] = 1e3
    found = []
    for index, wrap in ((torch.arange(30), weighted), (torch.repeat_interleave(counts), None)):
        model = QEPLVMModel(len(index), 3, 1, q=2, n_inducing=4, noise="column")
        run = poutine.condition(model, {"X": X[index]})
        (wrap(run, counts) if wrap else run)(Y[index])
        layer = model.layers[0]
        layer.refit([layer._offer[1:]], 30 if wrap else 20, True)
        found.append(model.noise_variances())
    torch.testing.assert_close(*found)


class Weighted(QEPLVMModel):
    def forward(self, Y=None, index=None, extra=None):
        weight = extra["weight"] if extra else Y.new_ones(len(Y))
        with poutine.mask(mask=weight > 0), poutine.scale(scale=weight + (weight == 0)):
            return super().forward(Y, index)


@pytest.mark.parametrize("index", [None, torch.arange(2, 7)])
def test_the_trainers_bound_is_trace_elbo_under_a_tensor_scale(index):
    Y = torch.randn(8, 3).double()
    guide = QEPLVMGuide(model := Weighted(8, 3, 2, q=1.5, n_inducing=4), Y)
    twin = copy.deepcopy(guide)
    Y = Y if index is None else Y[index]
    rows, weight = model.rows(Y, index), torch.rand(len(Y)).double() + 0.5
    rows.side["extra.weight"] = weight
    normal, local = torch.randn(len(Y), 2).double(), guide.locals(rows)
    own, shared, _ = natural_bound(guide, local, normal, rows)
    X = guide.draw(local, normal, rows)[0]

    class Drawn(poutine.messenger.Messenger):
        def _pyro_sample(self, msg):
            msg["value"] = X if msg["name"] == "X" else msg["value"]

    plain = Trace_ELBO().loss(twin.model, Drawn()(twin), Y, index, extra={"weight": weight})
    assert (own * rows.scale + shared).item() == pytest.approx(-plain)


def test_the_estimator_learns_nothing_from_masked_rows():
    table, clean, _ = curve(120, noise=0.1)
    kept = np.arange(120) % 3 > 0
    table[~kept] = np.random.default_rng(0).normal(0, 0.5, (40, 6))
    own = type("Own", (QEPLVM,), {"model_class": Weighted})
    lvm = own(1, q=2, n_inducing=10, max_iter=200, init="pca", random_state=0, verbose=False)
    lvm.fit(table, extra={"weight": 2.0 * kept})
    assert lvm.noise_std_.mean() == pytest.approx(0.1, rel=0.3)
    assert rms(lvm.inverse_transform(lvm.transform(clean)) - clean) < 0.06
    assert np.median(lvm.latent_std_[~kept]) == pytest.approx(1, abs=0.3)  # the prior's
    twice = lvm.score(table[kept], extra={"weight": np.full(80, 2.0)})
    assert twice == pytest.approx(lvm.score(table[kept]))


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [({"coupling": "joint"}, [8], "joint"), ({"hidden": (2,)}, [8], "hidden"), ({}, [8, 3], "NaN")],
)
def test_masks_that_cannot_be_honoured(options, shape, message):
    model = QEPLVMModel(8, 3, 1, q=1.5, n_inducing=4, **options)
    with pytest.raises(ValueError, match=message):
        poutine.mask(model, mask=torch.ones(shape, dtype=torch.bool))(torch.randn(8, 3))


def terms(body):
    class Model(QEPLVMModel):
        def forward(self, Y=None, index=None):
            body()
            return super().forward(Y, index)

    model = Model(8, 3, 1, n_inducing=4)
    rows = model.rows(torch.randn(8, 3), None)
    return evaluate(model, torch.randn(8, 1).double(), rows).terms(), model


def test_a_shared_site_is_not_counted_once_a_row():
    with pytest.raises(ValueError, match="'once' has 1 terms"):
        terms(poutine.mask(lambda: pyro.factor("once", double(1)), mask=COUNTS > 0))


def test_a_parameter_is_found_by_its_name():
    def body():
        pyro.param("inside", double(3), constraint=dist.constraints.positive)
        pyro.factor("both", pyro.param("inside") * pyro.param("outside"))

    with pytest.raises(ValueError, match="'outside'"):
        terms(body)
    pyro.param("outside", double(5), constraint=dist.constraints.positive)
    found, model = terms(body)
    slopes = torch.autograd.grad(found["both"], [model.param_inside, model.param_outside])
    assert [found["both"].item(), *map(float, slopes)] == pytest.approx([15] * 3)
