"""Kinds of noise, scaling, the tight score, imputations and loadings."""

from functools import cache

import numpy as np
import pytest
import shapes
import torch
from helpers import curve, quick, rms
from scipy import stats
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from pyro_qep import plots
from pyro_qep.data.scaling import Spreads
from pyro_qep.fit.law import modelled
from pyro_qep.parts import Rows

SIZES = np.geomspace(0.03, 0.4, 8)
CORRELATIONS = {
    "shared": np.eye(8),
    "column": np.eye(8),
    "full": np.kron(np.eye(4), [[1, 0.9], [0.9, 1]]),
}


def planted(kind, n_rows=400, seed=0):
    sizes = np.full(8, 0.1) if kind == "shared" else SIZES
    covariance = CORRELATIONS[kind] * np.outer(sizes, sizes)
    noise = np.random.default_rng(seed).multivariate_normal(np.zeros(8), covariance, n_rows)
    return curve(n_rows, 8, seed=seed)[1] + noise, sizes


@cache
def fitted(kind):
    return quick(planted(kind)[0], n_components=1, standardize="global", max_iter=400, bounds=None)


@pytest.mark.parametrize("kind", CORRELATIONS)
def test_the_kind_and_sizes_of_the_noise_are_found(kind):
    assert fitted(kind).noise_ == kind
    drawn = (planted(kind)[0] - curve(400, 8)[1]).std(0)
    np.testing.assert_allclose(fitted(kind).noise_std_[2:], drawn[2:], rtol=0.2)


@pytest.mark.parametrize("batch_size", [32, 128])
def test_minibatches_do_not_shrink_the_noise_or_flatter_the_bound(batch_size):
    table, options = (
        curve(256, 30, noise=0.2)[0],
        {"q": 2, "noise": "shared", "standardize": "global"},
    )
    lvm = quick(table, n_inducing=60, batch_size=batch_size, max_iter=600, **options)
    assert lvm.noise_std_[0] == pytest.approx(0.2, rel=0.06)
    assert lvm.elbo_history_[-24:].mean() < lvm.score(table) + np.log(lvm.scale_).sum()


def test_multiple_imputations_are_calibrated_and_keep_the_correlation():
    table = planted("full", 150, seed=1)[0]
    holed = np.where((np.arange(8) > 5) | (np.arange(8) == 2), np.nan, table)
    mean, std = fitted("full").impute(holed, return_std=True)
    draws = np.array(fitted("full").sample_imputations(holed, 40, 0)) - mean
    assert not draws[:, ~np.isnan(holed)].any()
    np.testing.assert_allclose(draws.std(0).mean(0), std.mean(0), rtol=0.08)
    # The planted 0.9 is fitted as 0.84, and the signal's doubt dilutes that to 0.79 +- 0.015.
    assert np.corrcoef(draws[..., 6].ravel(), draws[..., 7].ravel())[0, 1] > 0.74
    assert 0.9 < (np.abs(mean - table) < 1.96 * std)[np.isnan(holed)].mean() < 0.99


def test_the_density_under_a_mixture_prior_integrates_to_one():
    generator = np.random.default_rng(0)
    centres = np.array([[-2, 0], [2, 1], [0, 3]])[generator.integers(3, size=200)]
    lvm = quick(centres + 0.3 * generator.normal(size=(200, 2)), q=2)
    assert lvm.model_.latents.mixture is not None
    grid = np.stack(np.meshgrid(np.arange(-4, 4, 0.3), np.arange(-2, 5, 0.3)), -1).reshape(-1, 2)
    assert np.exp(lvm.score_samples(grid)).sum() * 0.09 == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("prior", ["mixture", "standard"])
def test_a_row_of_one_cell_is_filled_as_by_quadrature(prior):
    """Its posterior is a bent line through the sheet, or several."""
    table = shapes.sheet(np.random.default_rng(0), 220)
    lvm = quick(table[:200], q=2, noise="column", latent_prior=prior, n_inducing=30, bounds=None)
    holed = np.where(np.tile(np.eye(10), (2, 1)), table[200:], np.nan)
    grid = torch.cartesian_prod(*[torch.linspace(-4, 4, 300).double()] * 2)
    mean, std = lvm.inverse_transform(lvm._fit.embedded(grid.numpy()), return_std=True)
    variance, latents = std**2 + lvm.noise_std_**2, lvm.model_.latents
    mass = latents.refined(grid, latents.prior(Rows(grid)).log_prob(grid))
    logs = [np.nansum(stats.norm.logpdf(row, mean, variance**0.5), 1) for row in holed]
    weights = np.exp(logs + mass.numpy()) * (8 / 299) ** 2
    np.testing.assert_allclose(lvm.score_samples(holed), np.log(weights.sum(1)), atol=0.2)
    weights, gaps = weights / weights.sum(1, keepdims=True), np.isnan(holed)
    spread = np.sqrt(weights @ (mean**2 + variance) - (weights @ mean) ** 2)
    found, found_spread, *_ = modelled(lvm._fit, lvm._table(holed))
    assert rms(((found - weights @ mean) / spread)[gaps]) < 0.15
    assert rms((found_spread / spread - 1)[gaps]) < 0.12


def test_with_no_axis_the_score_is_the_noises_own_density():
    table = np.random.default_rng(0).normal(size=(220, 6))
    lvm = quick(table[:200], q=2, noise="shared", standardize="column")
    exact = stats.norm.logpdf(table[200:], lvm.center_, lvm.noise_std_).sum(1)
    assert lvm.n_active_dims_ == 0 and abs(lvm.score(table[200:]) - exact.mean()) < 0.03


def test_a_gaussian_table_with_gaps_scores_as_a_gaussian():
    table = shapes.collinear(np.random.default_rng(0))
    holed = np.where(np.random.default_rng(1).random((400, 20)) < 0.03, np.nan, table[:400])
    gaussian = stats.multivariate_normal(table[:400].mean(0), np.cov(table[:400].T))
    lvm = quick(holed, n_components=10, n_inducing=30, max_iter=800)
    # Each of the four collinear directions is worth 5 nats. Half of one may go to spare axes.
    assert (
        lvm.noise_ == "full" and lvm.score(table[400:]) > gaussian.logpdf(table[400:]).mean() - 2.5
    )


@pytest.mark.parametrize(("shape", "n_axes"), [("noise", 0), ("rank three", 3), ("sheet", 2)])
def test_active_axes_count_structure(shape, n_axes):
    table = shapes.SHAPES[shape](np.random.default_rng(0), 300)
    options = {"n_components": 5, "n_inducing": 40, "max_iter": 600, "init": "auto"}
    assert quick(table, **options).n_active_dims_ == n_axes


def test_grams_or_kilograms():
    table = curve(50)[0]
    plain, scaled = (quick(t, max_iter=40) for t in (table, table * [1, 1e3, 1, 1, 1e-3, 1]))
    np.testing.assert_allclose(scaled.embedding_, plain.embedding_, atol=1e-3)


def test_only_tables_that_show_one_unit_keep_it():
    generator = np.random.default_rng(0)
    spectra = generator.normal(size=(99, 3)) @ np.exp(
        -((np.arange(80) - [[20], [40], [55]]) ** 2) / 400
    )
    mixed = shapes.many_factors(generator) * np.geomspace(0.1, 10, 60)
    found = [Spreads.of(t, "auto") for t in (load_digits().data, spectra, mixed, spectra[:, :9])]
    assert [c.standardize for c in found] == ["global", "global", "column", "column"]
    assert [c.noise("auto") for c in found] == ["shared", "auto", "auto", "auto"]
    assert Spreads.of(generator.permutation(spectra, axis=1), "auto").standardize == "global"


def test_linear_loadings_are_pcas():
    generator = np.random.default_rng(0)
    table = (
        generator.normal(size=(300, 3))
        * [3, 2, 1]
        @ np.linalg.qr(generator.normal(size=(9, 3)))[0].T
    )
    table += 0.3 * generator.normal(size=table.shape)
    lvm = quick(table, n_components=4, kernel="linear", q=2, standardize="global", max_iter=400)
    pca = PCA(3).fit(table)
    theirs = pca.components_.T * np.sqrt(pca.explained_variance_)
    assert (
        rms(lvm.loadings_[:, :3] * np.sign((lvm.loadings_[:, :3] * theirs).sum(0)) - theirs) < 0.03
    )
    np.testing.assert_allclose(
        lvm.explained_variance_ratio_, [*pca.explained_variance_ratio_, 0], atol=0.01
    )
    assert plots.loadings(lvm).collections[0].get_array().shape == (9, 3)
