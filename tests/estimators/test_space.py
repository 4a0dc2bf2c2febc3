"""The embedding holds all the structure, honestly and stably, and the map shows it."""

from functools import cache

import numpy as np
import pytest
import torch
from helpers import curve, quick, rms
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.datasets import make_blobs
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier

from pyro_qep import QEPLVM
from pyro_qep.jobs.map.layout import Chart, lay_out

TABLE, LABELS = make_blobs(240, 8, centers=5, random_state=0)


@cache
def blobs():
    return quick(TABLE[:200], n_components=4, max_iter=120)


def test_the_layout_keeps_clusters_and_their_distances():
    places = lay_out(TABLE, TABLE)
    assert KNeighborsClassifier().fit(places[::2], LABELS[::2]).score(places, LABELS) == 1
    assert stats.spearmanr(pdist(places), pdist(TABLE)).statistic > 0.85


@pytest.mark.parametrize("rows", [TABLE[:2], TABLE[:6, :1], np.ones((9, 3)), TABLE[[0, 1] * 5]])
def test_any_rows_can_be_laid_out(rows):
    layout = Chart(rows, lay_out(rows, rows))
    np.testing.assert_allclose(layout.lift(layout.place(rows)), rows, atol=1e-3)


def test_the_map_places_new_rows_and_decodes_them():
    lvm, (new, labels) = blobs(), (TABLE[200:], LABELS[200:])
    places, spreads = lvm.map(new, return_std=True)
    assert KNeighborsClassifier().fit(lvm.map_, LABELS[:200]).score(places, labels) == 1
    np.testing.assert_allclose(lvm.map(TABLE[:5]), lvm.map_[:5], atol=1e-3)
    assert rms(lvm.decode_map(places) - new) < 1.3  # The clusters' own spread is 1.
    unknown = lvm.map(np.full((1, 8), np.nan), return_std=True)[1]
    assert unknown.mean() > 3 * np.median(spreads)
    with pytest.raises(ValueError, match="2 coordinates"):
        lvm.decode_map(np.zeros((1, 3)))


def test_the_map_keeps_neighbours_that_one_axis_cannot():
    table = np.random.default_rng(0).uniform(size=(150, 2))
    lvm = quick(table, n_components=1, noise="shared", max_iter=30)
    kept = [trustworthiness(table, points) for points in (lvm.embedding_, lvm.map_)]
    assert 1 - kept[1] < (1 - kept[0]) / 2


@pytest.mark.parametrize("asked_first", [False, True])
def test_a_saved_model_gives_the_same_map(tmp_path, asked_first):
    lvm = quick(TABLE[:40], max_iter=10)
    assert not asked_first or lvm.map_.shape == (40, 2)
    lvm.save(tmp_path / "model.qep")
    np.testing.assert_allclose(QEPLVM.load(tmp_path / "model.qep").map_, lvm.map_)


def test_the_noises_factors_fill_the_spare_axes(tmp_path):
    """Started on the curve alone, the model can hold a linear factor only in its noise."""
    (table, _, position), generator = curve(200, 8), np.random.default_rng(1)
    table += (factor := generator.normal(size=(200, 1))) * generator.normal(size=8) / 3
    options = {"n_components": 3, "noise": "full", "init": position[:, None], "max_iter": 400}
    lvm, plain = quick(table, **options), quick(table, noise_axes=False, **options)
    first = lvm.n_active_dims_
    assert (first + lvm.n_noise_axes_, plain.n_noise_axes_) == (3, 0)
    np.testing.assert_array_equal(lvm.embedding_[:, :first], plain.embedding_[:, :first])
    assert abs(np.corrcoef(lvm.embedding_[:, first], factor[:, 0])[0, 1]) > 0.9
    errors = [rms(m.inverse_transform(m.embedding_) - table) for m in (lvm, plain)]
    assert errors[0] < errors[1]
    lvm.save(tmp_path / "model.qep")
    mean, std = QEPLVM.load(tmp_path / "model.qep").transform(table, return_std=True)
    np.testing.assert_allclose(mean, lvm.embedding_, atol=1e-6)
    np.testing.assert_allclose(std, lvm.embedding_std_, atol=1e-6)
    assert lvm.score(table[:9]) == plain.score(table[:9])


def test_neither_the_rows_order_nor_a_constant_column_matters():
    (table, _, position), order = curve(60), np.random.default_rng(0).permutation(60)
    plain = quick(table, {"prior_mean": position}, max_iter=60)
    wider = np.insert(table[order], 2, 7.0, axis=1)
    other = quick(wider, {"prior_mean": position[order]}, max_iter=60)
    np.testing.assert_allclose(other.embedding_, plain.embedding_[order], atol=1e-3)
    np.testing.assert_allclose(other.guide_.loc.detach(), other.latent_mean_, atol=1e-5)
    assert other.q_ == pytest.approx(plain.q_, abs=1e-3)
    moved = wider[:3].copy()
    moved[:, 2] = 7, 8, np.nan
    gain = other.score_samples(moved) - plain.score_samples(table[order[:3]])
    np.testing.assert_allclose(gain, [0, -np.log(61), 0], atol=0.05)
    assert other.impute(moved)[2, 2] == 7 and other.outlier_scores(moved)[1][1, 2] > 2.5


def test_joint_motions_are_those_of_a_dense_laplace_approximation():
    """With f integrated out, cell j's curvature in x is J_j^T (K + noise)^-1 J_j."""
    lvm = quick(curve(30, noise=0.2)[0], n_components=1, q=2, noise="shared", n_inducing=30)
    model, X = lvm.model_, torch.tensor(lvm.latent_mean_)
    with torch.no_grad():
        slopes = (model.decoder(X + 1e-5).mean - model.decoder(X).mean) / 1e-5
        gram = model.decoder.kernel(X, X) + model.noise.variance() * torch.eye(30)
    curvature = (gram.inverse() * (slopes @ slopes.T)).numpy() + np.eye(30)
    linear = np.linalg.qr(np.c_[np.ones(30), X])[0]
    rest = np.eye(30) - linear @ linear.T
    exact = np.sqrt(np.diag(rest @ np.linalg.inv(curvature) @ rest))
    pinned = lvm.guide_.log_scale.detach().exp().numpy()[:, 0]
    assert np.median(lvm.latent_std_[:, 0] / exact) == pytest.approx(1, abs=0.2)
    assert (lvm.latent_std_[:, 0] > pinned).all()
