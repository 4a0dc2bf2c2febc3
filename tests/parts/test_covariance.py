"""The noise's frame, from residuals whose covariance is known."""

import pytest
import torch

from pyro_qep.parts.likelihoods import covariance
from pyro_qep.parts.likelihoods.frames import Shared
from pyro_qep.parts.sites import alone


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
