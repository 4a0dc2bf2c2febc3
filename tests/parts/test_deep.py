"""The deep bound against closed forms and quadrature, and a deep fit."""

import numpy as np
import pytest
import torch
from helpers import double, quick, rms
from pyro import poutine
from pyro.infer import Trace_ELBO
from scipy import special, stats
from sklearn.datasets import make_blobs
from sklearn.neighbors import KNeighborsClassifier

from pyro_qep import QEPLVMGuide, QEPLVMModel
from pyro_qep.inference.train.objective import natural_bound
from pyro_qep.parts import Rows


def test_linear_layers_have_their_closed_form():
    X, H, Y = (torch.randn(7, size).double() for size in (1, 2, 3))
    options = {"q": 2, "kernel": "linear", "n_inducing": 3, "jitter": 1e-10, "noise_floor": 0}
    model = QEPLVMModel(7, 3, 1, hidden=(2,), **options)
    model.hidden[0].likelihood.floor = 0
    for layer in model.layers:
        layer.adopt(layer.natural_step(*layer.at(torch.cat([X, H], 1), Rows.of(Y))).inducing)
    trace = poutine.trace(poutine.condition(model.eval(), {"X": X, "H1": H})).get_trace(Y)
    laws = (stats.multivariate_normal(cov=a @ a.T + 0.1 * torch.eye(7)) for a in (X, H))
    exact = stats.norm.logpdf(X).sum() + sum(
        law.logpdf(b.T).sum() for law, b in zip(laws, (H, Y), strict=True)
    )
    assert trace.log_prob_sum().item() == pytest.approx(exact, abs=1e-4)


def test_the_bound_lies_just_below_the_evidence_of_two_rows():
    Y, generator = double([[0.8], [-1.1]]), np.random.default_rng(0)
    model = QEPLVMModel(2, 1, 1, hidden=(1,), q=2, n_inducing=8)
    for layer in model.layers:
        layer.likelihood.log_typical.data.fill_(1.0)
    guide, noise = QEPLVMGuide(model), np.e
    guide.log_scale.data[:, 1] = 0.6
    guide.natural_step(Y)
    bound = -Trace_ELBO(4000, 1, vectorize_particles=True).loss(model.eval(), guide, Y)
    apart = np.sqrt(2) * generator.normal(size=200_000)
    apart = np.sqrt(2 * (1 + noise - np.exp(-(apart**2) / 2))) * generator.normal(size=200_000)
    k, a, b = np.exp(-(apart**2) / 2), *Y[:, 0].numpy()
    det = (1 + noise) ** 2 - k**2
    logs = -((1 + noise) * (a**2 + b**2) - 2 * k * a * b) / det / 2 - np.log(det) / 2
    evidence = special.logsumexp(logs) - np.log(200_000 * 2 * np.pi)
    assert evidence - 1.2 < bound < evidence


def test_the_fast_path_is_the_traced_pair():
    Y = torch.randn(9, 4).double()
    model = QEPLVMModel(9, 4, 1, hidden=(2, 3), n_inducing=4)
    guide, rows = QEPLVMGuide(model, Y), model.rows(Y, None, None)
    guide.natural_step(Y)
    normal = torch.randn(9, 6).double()
    sites = dict(
        zip(
            ("X", "H1", "H2"),
            guide.draw(guide.locals(rows), normal, rows)[0].split([1, 2, 3], 1),
            strict=True,
        )
    )
    logs = [
        poutine.trace(poutine.condition(part, sites)).get_trace(Y).log_prob_sum()
        for part in (model, guide)
    ]
    own, shared, _ = natural_bound(guide, guide.locals(rows), normal, rows)
    torch.testing.assert_close(own + shared, logs[0] - logs[1])


def test_a_deep_fit_maps_clusters_and_keeps_rows_independent():
    table, labels = make_blobs(260, 10, centers=6, random_state=0)
    lvm = quick(table[:200], hidden=(4,), n_inducing=30)
    new = lvm.transform(table[200:])
    assert KNeighborsClassifier().fit(lvm.embedding_, labels[:200]).score(new, labels[200:]) > 0.95
    assert rms(lvm.inverse_transform(new) - table[200:]) < 1.3
    np.testing.assert_allclose(lvm.transform(table[203:205]), new[3:5], atol=1e-6)
    assert lvm.hidden_embeddings_[0].shape == (200, 4) and lvm.hidden_relevance_[0][0] > 1
    np.testing.assert_allclose(lvm.sample(2000, 0).std(0), table.std(0), rtol=0.3)
