"""The patches' closed forms, against dense algebra and against the model's own scores."""

import numpy as np
import pytest
import torch
from helpers import curve, fitted
from scipy import special, stats
from scipy.spatial.distance import cdist

from pyro_qep.jobs.alarms import Cover
from pyro_qep.jobs.alarms.patches import TAILS, Patches
from pyro_qep.parts import Rows


def rows_of(table):
    return Rows.of(torch.tensor((table - fitted().center_) / fitted().scale_))


def cover(table=None):
    table = curve()[0] if table is None else table
    return Cover.of(fitted()._fit, rows_of(table), np.ones(len(table)))


def patches_and_rows(table, cover):
    return Patches(fitted().model_, cover, torch.ones(6, dtype=torch.bool)), rows_of(table)


def test_patches_lie_at_the_means_of_disjoint_groups():
    found = cover(curve()[0][:119])
    counts = found.shares[:-1] * 119
    np.testing.assert_allclose(np.sort(counts)[:-2], 3)
    assert counts.sum() == pytest.approx(119) and found.fewest == 3
    centres = Patches(fitted().model_, found, torch.ones(6, dtype=torch.bool)).centres[:-1].numpy()
    rows = rows_of(curve()[0][:119]).values.numpy()
    np.testing.assert_allclose(counts @ centres, rows.sum(0), atol=1e-6)
    assert cdist(centres, rows).min() > 0.01


def test_closed_forms_match_dense_algebra_on_rows_with_gaps():
    table = curve(4, seed=3)[0] + [0, 0, 0.3, 0, 0, 0]
    table[:, 1], seen = np.nan, [0, 2, 3, 4, 5]
    patches, rows = patches_and_rows(table, cover())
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
    patches, rows = patches_and_rows(table, cover().plain())
    scores = patches.scores(rows, torch.zeros(60).double())
    assert stats.spearmanr(scores, lvm.score_samples(table)).statistic > 0.95
    expected = patches.cells(rows)[1, :, 2].numpy() * lvm.scale_[2] + lvm.center_[2]
    table[:, 2] = np.nan
    mean, std = (part[:, 2] for part in lvm.impute(table, return_std=True))
    assert np.median(np.abs(expected - mean) / std) < 0.25
