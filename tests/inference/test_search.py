"""The moves that gradient steps cannot make, and where they must not be made."""

import numpy as np
import pytest
import torch
from helpers import quick
from manifolds import roll, smooth
from scipy import optimize, stats

from pyro_qep.inference.start import layouts
from pyro_qep.parts.likelihoods.covariance import Evidence
from pyro_qep.parts.likelihoods.frames import Shared

SEARCHED = {"n_components": 6, "n_inducing": 30, "init": "auto", "max_iter": 2000}


def factors(n_columns, rank, seed):
    generator = np.random.default_rng(seed)
    table = generator.normal(size=(300, rank)) @ generator.normal(size=(rank, n_columns))
    return table + 0.5 * generator.normal(size=table.shape)


def test_manifolds_are_laid_out_in_their_own_dimension():
    for table, size in ((roll(0, hole=True)[0], 2), (smooth(1, 0, 300)[0], 1)):
        assert layouts.unrolled(table.astype(float), 3, 0).shape == (len(table), size)
    assert layouts.unrolled(factors(20, 6, 0), 3, 0) is None


@pytest.mark.parametrize("seed", [1, 2])
def test_axes_that_copy_noisy_columns_go_and_the_factors_stay(seed):
    lvm = quick(factors(8, 2, seed), **SEARCHED)
    assert (lvm.n_active_dims_, lvm.n_noise_axes_) == (2, 0)
    assert lvm.converged_


def test_a_helix_that_starts_folded_ends_on_one_axis():
    generator = np.random.default_rng(0)
    place = np.linspace(0, 4 * np.pi, 200)
    table = np.c_[np.cos(place), np.sin(place), place / 4] @ generator.normal(size=(3, 12))
    lvm = quick(table + 0.1 * generator.normal(size=table.shape), **SEARCHED)
    assert lvm.n_active_dims_ == 1
    assert abs(stats.spearmanr(lvm.embedding_[:, 0], place).statistic) > 0.99


@pytest.mark.parametrize("max_iter", [1, 60, 190])
@pytest.mark.usefixtures("hurried")
def test_the_search_keeps_to_max_iter(max_iter):
    lvm = quick(factors(8, 2, 1)[:60], **SEARCHED | {"max_iter": max_iter, "tol": 0})
    assert lvm.n_iter_ == max_iter and not lvm.converged_


@pytest.mark.parametrize("size", [0.1, 3])
def test_a_gain_maximises_the_collapsed_bound(size):
    generator = np.random.default_rng(0)
    a = generator.normal(size=(60, 8))
    y = size * a @ generator.normal(size=8) + 0.2 * generator.normal(size=60)

    def loss(log_gain):
        covariance = np.exp(log_gain) * a @ a.T + 0.04 * np.eye(60)
        return np.exp(log_gain) * 0.5 / 0.08 - stats.multivariate_normal.logpdf(y, cov=covariance)

    best = np.exp(optimize.minimize_scalar(loss, bounds=(-9, 5)).x)
    weights = np.linalg.solve(a.T @ a + 0.04 / best * np.eye(8), a.T @ y)
    parts = weights[:, None], np.linalg.eigvalsh(a.T @ a), 0.5
    found = Evidence(*map(torch.tensor, parts)).gain(Shared(), torch.tensor(0.04))
    assert float(found) == pytest.approx(best + 0.01 * 0.04, rel=0.02)  # with its floor
