"""The noise's frames, and their estimates from residuals whose covariance is known."""

import numpy as np
import pytest
import torch

from pyro_qep.parts.likelihoods import covariance
from pyro_qep.parts.likelihoods.frames import ByColumn, Dense, LowRank, Shared
from pyro_qep.parts.sites import alone


def test_a_frame_weighs_errors_by_the_inverse_of_its_covariance():
    matrix = torch.randn(4, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    scale, directions, eye = (
        matrix[0].exp(),
        torch.linalg.qr(matrix).Q[:, :2],
        torch.eye(4).double(),
    )
    low_rank = LowRank(scale, scale, directions, matrix[1, :2].exp())
    for frame in (Shared(), ByColumn(scale, scale), low_rank, Dense(matrix, scale)):
        root = frame.color(eye)
        torch.testing.assert_close(frame.weigh(root.T @ root), eye)


@pytest.mark.parametrize("strength", [1, 30, 1000])
def test_low_rank_noise_has_the_size_of_its_errors(strength):
    normal = torch.randn(61, 81, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    errors = normal[1:, 1:] + strength * normal[1:, :1] * normal[:1, 1:]
    zeros = torch.zeros(80, dtype=torch.float64)
    count = zeros.new_tensor(60)
    found = covariance.Residuals(
        errors, zeros, zeros, zeros[None], count, 60.0, 0.0, 0.0, Shared(), alone, None
    )
    frame, variance = covariance.estimate(found, ("full",))
    # Its directions were fitted to these rows, and each takes about one row's worth of them.
    assert frame.whiten(errors).square().mean().item() == pytest.approx(variance.item(), rel=0.1)


def test_shrinking_the_variances_keeps_a_sum_of_columns_flat():
    """Heavy tails shrink each column's variance differently, which must not turn that direction."""
    parts = np.random.default_rng(0).standard_t(3, (500, 5)) * [1, 0.6, 1.5, 1, 0.8]
    errors = torch.tensor(np.c_[parts, parts[:, 0] + parts[:, 1]])
    zeros, ones = torch.zeros(6, dtype=torch.float64), torch.ones(6, dtype=torch.float64)
    evidence = covariance.Evidence(ones.diag(), ones, ones[0])
    found = covariance.Residuals(
        errors, zeros, zeros, zeros[None], 500 * ones[0], 500.0, 0.0, 0.0, Shared(), alone, evidence
    )
    frame, variance = covariance.estimate(found, ("full",))
    assert frame.whiten(errors).square().mean() < 1.1 * variance
