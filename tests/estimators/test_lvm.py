import pickle
import random

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from helpers import curve, fitted, quick, rms
from manifolds import roll
from pyro.contrib import gp
from scipy import sparse, special, stats
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from pyro_qep import QEPLVM, MultivariateQExponential, QEPClassifier, QExponential

SMALL = {"n_inducing": 6, "max_iter": 12, "init": "pca", "verbose": False}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("hurried")
@parametrize_with_checks([QEPLVM(2, **SMALL), QEPClassifier(1, q=2, **SMALL)])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("coupling", ["row", "cell", "joint"])
def test_new_rows_are_placed_and_denoised(coupling):
    lvm, (table, clean, position) = fitted(coupling), curve(seed=1)
    mean, std = lvm.transform(table, return_std=True)
    assert abs(stats.spearmanr(mean[:, 0], position).statistic) > 0.995
    assert rms(lvm.inverse_transform(mean) - clean) < 0.7 * rms(table - clean)
    assert np.median(std[:, 0]) == pytest.approx(np.median(lvm.embedding_std_[:, 0]), rel=0.3)
    assert list(lvm.relevance_) == sorted(lvm.relevance_, reverse=True)


@pytest.mark.parametrize("q", [2, 1.2])
def test_the_score_lies_just_below_quadrature_in_the_datas_units(q):
    lvm = quick(
        7 * curve(noise=0.1)[0],
        n_components=1,
        q=q,
        latent_q=2,
        noise="shared",
        latent_prior="standard",
    )
    rows, model = 7 * curve(12, noise=0.1, seed=1)[0], lvm.model_
    grid = torch.linspace(-5, 5, 1000).double()[:, None]
    with torch.no_grad():
        f = model.decoder(grid)
        F = f.mean + f.variance.sqrt() * torch.randn(40, 1, 1000, 6)
        noise = MultivariateQExponential(
            F, q=q, scaling="unit", scale_diag=model.noise.variance().sqrt().expand(6)
        )
        logs = noise.log_prob(torch.tensor((rows - lvm.center_) / lvm.scale_)[:, None]).numpy()
    exact = special.logsumexp(logs + stats.norm.logpdf(grid[:, 0]), (0, 2)) + np.log(0.01 / 40)
    exact -= np.log(lvm.scale_).sum()
    tight, loose = (exact - lvm.set_params(scoring=s).score_samples(rows) for s in ("auto", "elbo"))
    assert loose.min() > -0.08 and tight.min() > -0.15  # The tight one is sampled, too.
    assert tight.mean() > -0.03
    assert tight.mean() < 0.1 and tight.mean() < loose.mean() < 0.7


@pytest.mark.parametrize("q", [0.6, 1.2])
def test_a_planted_q_is_recovered(q):
    clean = curve(400, 20)[1]
    noise = MultivariateQExponential(0.0, 0.2 * torch.eye(20), q, "unit").sample((400,))
    assert quick(clean + noise.numpy()).q_ == pytest.approx(q, rel=0.2)


def test_a_planted_q_is_recovered_from_cells():
    noise = QExponential(0.0, 0.2, 1.0, "unit").sample((400, 20))
    assert quick(curve(400, 20)[1] + noise.numpy(), coupling="cell").q_ == pytest.approx(1, rel=0.3)


def test_the_bound_chooses_the_start_that_unrolls_the_roll():
    table, position = roll(20)
    lvm = quick(table, n_components=4, n_inducing=40, init="auto", max_iter=500)
    assert lvm.n_active_dims_ == 2
    assert abs(stats.spearmanr(lvm.embedding_[:, 0], position).statistic) > 0.99


def test_samples_look_like_the_table():
    rows = fitted().sample(3000, random_state=0)
    off_the_curve = cdist(rows, curve(2000)[1]).min(1)
    assert np.median(off_the_curve) == pytest.approx(0.05 * stats.chi(5).median(), rel=0.25)
    np.testing.assert_allclose(rows.std(0), curve()[0].std(0), rtol=0.35)
    assert np.array_equal(rows, fitted().sample(3000, random_state=0))


def test_one_seed_gives_one_result_from_any_container(tmp_path):
    table = curve(40)[0]
    np.save(tmp_path / "table.npy", table)
    expected = quick(table, max_iter=20).embedding_
    mapped = np.load(tmp_path / "table.npy", mmap_mode="r")
    for same in (torch.tensor(table), pd.DataFrame(table), sparse.csr_array(table), mapped):
        np.testing.assert_allclose(quick(same, max_iter=20).embedding_, expected, atol=1e-6)
    assert not np.array_equal(quick(table, max_iter=20, random_state=1).embedding_, expected)


def test_global_state_is_left_alone():
    def state():
        generators = torch.get_rng_state().tolist(), np.random.get_state(), random.getstate()
        return (
            pickle.dumps(generators),
            list(pyro.get_param_store().keys()),
            torch.get_default_dtype(),
        )

    before = state()
    for options in ({"init": "auto"}, {"kernel": gp.kernels.RBF(2)}, {"encoder": True}):
        lvm = quick(curve(40)[0], random_state=None, max_iter=5, **options)
        lvm.score(lvm.sample(3))
    assert state() == before


@pytest.mark.parametrize(
    "kernel", ["matern32", "matern52", gp.kernels.RationalQuadratic(2, lengthscale=torch.ones(2))]
)
def test_other_kernels_denoise(kernel):
    table, clean, _ = curve(noise=0.1)
    lvm = quick(table, kernel=kernel)
    assert rms(lvm.inverse_transform(lvm.embedding_) - clean) < 0.075


def test_the_linear_kernel_spans_the_principal_plane():
    generator = np.random.default_rng(0)
    plane = generator.normal(size=(150, 2))
    lvm = quick(
        plane @ generator.normal(size=(2, 8)) + 0.1 * generator.normal(size=(150, 8)),
        kernel="linear",
        n_components=4,
        max_iter=500,
    )
    found = np.c_[lvm.embedding_[:, :2], np.ones(150)]
    assert lvm.n_active_dims_ == 2
    assert rms(found @ np.linalg.lstsq(found, plane)[0] - plane) < 0.1


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(curve(30)[0], columns=list("abcdef"))
    lvm = quick(frame, max_iter=10)
    assert np.array_equal(lvm.transform(frame[list("fedcba")]), lvm.transform(frame))
    with pytest.raises(ValueError, match=r"lacks.*'c'"):
        lvm.transform(frame.drop(columns="c"))


@pytest.mark.filterwarnings("ignore")
def test_warnings_and_the_progress_bar(capsys, monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    with (
        pytest.warns(ConvergenceWarning, match="max_iter=12"),
        pytest.warns(match="All 1 latent axes"),
    ):
        QEPLVM(1, **SMALL | {"verbose": True}).fit(curve()[0])
    assert "step" in capsys.readouterr().err
    with pytest.warns(match="noise explains nearly everything"):
        QEPLVM(2, **SMALL | {"max_iter": 300, "random_state": 0}).fit(torch.randn(200, 30))
    with pytest.warns(match="--standardize column"):
        QEPLVM(2, standardize="global", **SMALL).fit(curve()[0] * [1e3, 1, 1, 1, 1, 1])


@pytest.mark.parametrize(
    "bad",
    [
        {"q": 3},
        {"q": "auto"},
        {"n_components": 0},
        {"coupling": "x"},
        {"kernel": "x"},
        {"noise": "x"},
        {"noise": "full", "coupling": "cell"},
        {"scoring": "x"},
        {"likelihood": "x"},
        {"init": "x"},
        {"dtype": "int8"},
        {"device": "x"},
        {"tol": -1},
        {"standardize": None},
        {"random_state": -1},
        {"noise_floor": 0},
        {"batch_size": 5, "coupling": "joint"},
    ],
    ids=str,
)
def test_a_bad_option_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        QEPLVM(**bad).fit(curve(20)[0])
