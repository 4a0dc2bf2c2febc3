"""The patches' closed forms, against dense algebra and against the model's own scores."""

import numpy as np
import torch
from helpers import curve, fitted
from scipy import special, stats

from pyro_qep.jobs.alarms.patches import TAILS, Patches, spreads
from pyro_qep.parts import Rows


def patches_and_rows(table):
    lvm = fitted()
    mean, std = torch.tensor(lvm.latent_mean_), torch.tensor(lvm.latent_std_)
    trils, ones = spreads(mean, std, lvm.model_.lengthscale), torch.ones_like(mean[:, 0])
    patches = Patches(lvm.model_, mean, trils, ones, torch.ones(6, dtype=torch.bool))
    return patches, Rows.of(torch.tensor((table - lvm.center_) / lvm.scale_))


def test_closed_forms_match_dense_algebra_on_rows_with_gaps():
    table = curve(4, seed=3)[0] + [0, 0, 0.3, 0, 0, 0]
    table[:, 1], seen = np.nan, [0, 2, 3, 4, 5]
    patches, rows = patches_and_rows(table)
    matrices = (patches.slopes.mT @ patches.slopes + patches.noise)[:, seen][:, :, seen].numpy()
    errors = (rows.values - patches.centres[:, None])[..., seen].numpy()
    shares, pairs = patches.log_shares.numpy(), list(zip(matrices, errors, strict=True))

    dense = [stats.multivariate_t(shape=matrix, df=TAILS).logpdf(e) for matrix, e in pairs]
    scores = patches.scores(rows, torch.zeros(4).double()).numpy()
    assert np.ptp(scores - special.logsumexp(shares + dense, 0)) < 1e-8

    rest, normal = [0, 2, 3, 4], stats.multivariate_normal
    guesses = np.array(
        [e[:, rest] @ np.linalg.solve(m[rest][:, rest], m[rest, 1]) for m, e in pairs]
    )
    weights = special.softmax(
        shares + [normal(cov=m[rest][:, rest]).logpdf(e[:, rest]) for m, e in pairs], 0
    )
    best = errors.copy()
    best[..., 1] = guesses
    now, mended = (
        special.logsumexp(
            shares + [normal(cov=m).logpdf(e) for m, e in zip(matrices, part, strict=True)], 0
        )
        for part in (errors, best)
    )
    surprise, expected = patches.cells(rows)[..., 2]
    np.testing.assert_allclose(surprise, np.sqrt(2 * (mended - now)), atol=1e-6)
    np.testing.assert_allclose(
        expected, (weights * (patches.centres[:, [2]].numpy() + guesses)).sum(0)
    )


def test_patches_agree_with_the_model():
    """They differ in their tails and in the prior of x, so the model's own spread is the unit."""
    table, lvm = curve(60, noise=np.linspace(0.03, 0.15, 60)[:, None], seed=3)[0], fitted()
    patches, rows = patches_and_rows(table)
    scores = patches.scores(rows, torch.zeros(60).double())
    assert stats.spearmanr(scores, lvm.score_samples(table)).statistic > 0.95
    expected = patches.cells(rows)[1, :, 2].numpy() * lvm.scale_[2] + lvm.center_[2]
    table[:, 2] = np.nan
    mean, std = (part[:, 2] for part in lvm.impute(table, return_std=True))
    assert np.median(np.abs(expected - mean) / std) < 0.25
