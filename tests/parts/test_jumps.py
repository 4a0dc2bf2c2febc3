"""Latents that jump: their evidence against quadrature, and as users meet them."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import double, quick, rms

from pyro_qep import QEPLVM, QEPLVMModel, plots
from pyro_qep.cli import main
from pyro_qep.parts import JumpLatents, Rows

GENERATOR = np.random.default_rng(0)
LEVELS = np.array([[-1, 1], [1, 1], [1, -1], [-1, -1]]) @ GENERATOR.normal(size=(2, 8))
TIME = np.cumsum(GENERATOR.uniform(0.5, 1.5, 80))
CLEAN = np.repeat(LEVELS, 20, 0)
TABLE = CLEAN + 0.4 * GENERATOR.normal(size=CLEAN.shape)
SIDE = {"time": TIME, "sequence": np.arange(80) // 40}


@pytest.fixture(scope="module")
def lvm():
    table = TABLE.copy()
    table[8:12] = np.nan
    backwards = {name: part[::-1] for name, part in SIDE.items()}
    return quick(table[::-1], backwards, dynamics="jumps", max_iter=100, n_inducing=8)


def test_one_step_has_the_evidence_of_quadrature():
    """With one step, expectation propagation is exact but for its mixture's 4%."""
    latents, y = JumpLatents(2, 1, double([0, 1]), None, q=0.5), double([[0.2], [1.5]])
    rows = Rows(y, side=latents.side(slice(None)))
    chain = latents.adapted(latents.chain(rows), 0 * y, 9 * y, double([[[9]], [[9]]]))
    z = torch.linspace(-6, 6, 10_000).double()
    steps = latents.log_scale.exp().detach() * z * z.abs() ** 3

    def density(steps, variance):
        law = torch.distributions.MultivariateNormal(
            0 * y[:, 0], 1 + double([1 / 9, variance]).diag()
        )
        return law.log_prob(y[:, 0] - steps[:, None] * double([0, 1]))

    exact = (density(steps, 1 / 9) + (-(z**2) / 2).log_softmax(0)).logsumexp(0)
    stand_in = density(double([0]), 1 / 9 + 1 / chain.precision[1, 0].item())
    assert abs(stand_in + chain.offsets[1] - exact) < 0.04


def test_the_jumps_are_found_and_the_rows_between_are_pooled(lvm):
    assert np.flatnonzero(lvm.jump_proba_[::-1] > 0.5).tolist() == [20, 60]
    assert lvm.latent_q_ < 0.5 and not hasattr(lvm, "time_scales_")
    # Twice the error of the true regimes' own means, and under that of any row on its own.
    assert rms(lvm.inverse_transform(lvm.embedding_)[::-1] - CLEAN) < 2 * 0.4 / np.sqrt(20)
    lines = plots.trajectories(lvm).lines
    assert sorted(x.get_xdata()[0] for x in lines if x.get_linestyle() == ":") == [*TIME[[20, 60]]]


def test_a_saved_model_finds_jumps_in_new_rows(lvm, tmp_path):
    lvm.save(tmp_path / "model.qep")
    loaded, clean = QEPLVM.load(tmp_path / "model.qep"), np.repeat(LEVELS[[2, 0]], 20, 0)
    np.testing.assert_array_equal(loaded.jump_proba_, lvm.jump_proba_)
    table = clean + 0.4 * np.random.default_rng(1).normal(size=clean.shape)
    table[5:9] = np.nan
    found = loaded.transform(table, time=np.arange(40), sequence=np.zeros(40))
    assert rms(loaded.inverse_transform(found) - clean) < 2 * 0.4 * np.sqrt(2 / 20)


def test_the_command_writes_jump_proba(tmp_path):
    pd.DataFrame(TABLE[:30]).add_prefix("x").assign(t=TIME[:30]).to_csv(
        tmp_path / "t.csv", index=False
    )
    flags = "--time t --dynamics jumps --n-components 2 --n-inducing 5 --max-iter 20 --init pca"
    assert not main(
        ["fit", str(tmp_path / "t.csv"), "--out", str(tmp_path / "run"), *flags.split()]
    )
    assert pd.read_csv(tmp_path / "run/embedding.csv")["jump_proba"].argmax() == 20


def test_refusals_name_their_cause():
    with pytest.raises(ValueError, match="dynamics='jumps' needs time"):
        quick(TABLE, dynamics="jumps")
    with pytest.raises(ValueError, match="dynamics must be"):
        quick(TABLE, SIDE, dynamics="steps")
    with pytest.raises(ValueError, match="trained by QEPLVM"):
        QEPLVMModel(80, 8, 2, time=double(TIME), dynamics="jumps")(double(TABLE))
