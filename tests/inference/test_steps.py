"""What makes the steps few: the control variate, the bends, and precision where it is needed."""

import numpy as np
import pytest
import torch
from helpers import curve, quick
from threadpoolctl import ThreadpoolController

from pyro_qep.data.rows import Rows
from pyro_qep.fit.threads import numpy_on_one_thread
from pyro_qep.inference import fitting
from pyro_qep.inference.train import bends, loop
from pyro_qep.parts import Latents
from pyro_qep.parts.inducing import inducing


def test_the_score_cancels_all_noise_where_the_guide_is_the_posterior():
    generator = torch.Generator().manual_seed(0)
    loc, log_scale, normal = torch.randn(3, 20, 4, generator=generator, dtype=torch.float64)
    latents = Latents(20, 4, 2)
    local = torch.cat([loc, log_scale], 1).requires_grad_()
    X, log_guide = latents.draw(local, normal, latents.guide_shape(), Rows(loc))
    bound = torch.distributions.Normal(loc, log_scale.exp()).log_prob(X).sum() - log_guide
    (gradient,) = torch.autograd.grad(bound, local)
    gradient[:, :4] *= log_scale.exp()
    torch.testing.assert_close(gradient, -latents.score(normal))


def test_a_guide_of_ones_own_has_no_score():
    class Own(Latents):
        def guide(self, local, q, rows):
            return super().guide(local, q, rows)

    assert Own(5, 2).score(torch.ones(5, 2)) == 0


def test_bends_even_out_a_start_that_the_rows_own_steps_leave_stretched(monkeypatch):
    """The positions are normal, as the prior is, so they are the best latents."""
    position = np.random.default_rng(0).normal(size=(300, 1))
    table = np.sin(position * np.linspace(0.3, 0.9, 8) + np.arange(8))
    table += 0.02 * np.random.default_rng(1).normal(size=table.shape)

    def error():
        options = {"q": 2, "noise": "shared", "max_iter": 150, "tol": 0}
        lvm = quick(table, n_components=1, init=np.exp(position / 3), **options)
        return 1 - np.corrcoef(lvm.latent_mean_.T, position.T)[0, 1] ** 2

    bent = error()
    monkeypatch.setattr(bends, "_FROM", 150)
    assert bent < error() / 2


@pytest.mark.parametrize("gain", [None, torch.tensor([0.5, 2.0, 7.0], dtype=torch.float64)])
def test_sharpness_adds_up_each_columns_evidence(gain):
    a = torch.randn(9, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    guide = inducing(a.new_zeros(4, 3), torch.eye(4) + a.T @ a, gain)
    total = 3 if gain is None else 9.5
    assert float(guide.sharpness()) == pytest.approx(total * float(a.square().sum()))


def test_a_clean_linear_table_ends_as_high_in_float32_as_in_float64():
    generator = np.random.default_rng(0)
    table = generator.normal(size=(300, 4)) @ generator.normal(size=(4, 20))
    table += 0.04 * generator.normal(size=table.shape)
    options = {"n_components": 4, "n_inducing": 80, "max_iter": 350, "tol": 0, "noise": "shared"}
    single, double = (quick(table, dtype=d, **options) for d in ("float32", "float64"))
    last = double.elbo_history_[-20:]
    assert single.elbo_history_[-20:].mean() == pytest.approx(last.mean(), abs=0.1 + last.std())


def test_the_kernels_variance_rests_once_dense_noise_sizes_the_signal(monkeypatch):
    seen, step = [], loop.Trainer.step

    def watched(self):
        step(self)
        seen.append(self.model.decoder.kernel.variance.item())

    monkeypatch.setattr(loop.Trainer, "step", watched)
    quick(curve()[0], noise="full", max_iter=120, tol=0)
    assert len(set(seen[:20])) == 20 and len(set(seen[-30:])) == 1


def test_a_long_table_ends_two_passes_after_a_sample_has_converged(monkeypatch):
    for name, rows in (("PILOT_ROWS", 100), ("ANCHORS", 200), ("_MIDDLE_ROWS", 300)):
        monkeypatch.setattr(fitting, name, rows)
    monkeypatch.setattr(loop, "_COOLING_ROWS", 1)
    table, _, position = curve(2400)
    lvm = quick(table, n_components=1, batch_size=300, init="isomap", max_iter=1000)
    assert lvm.converged_ and lvm.n_iter_ == 2 * 8
    assert abs(np.corrcoef(lvm.embedding_[:, 0].argsort().argsort(), position)[0, 1]) > 0.99
    assert lvm.noise_std_ == pytest.approx(0.05, rel=0.15)


def test_overlapping_fits_give_numpy_its_threads_back():
    pools = ThreadpoolController().select(prefix="libscipy_openblas")
    if not pools.info():
        pytest.skip("NumPy has another BLAS")
    with pools.limit(limits=2):
        first, second = numpy_on_one_thread(), numpy_on_one_thread()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert {pool["num_threads"] for pool in pools.info()} == {1}
        second.__exit__(None, None, None)
        assert {pool["num_threads"] for pool in pools.info()} == {2}
