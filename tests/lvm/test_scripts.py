"""From the estimator to stock SVI, and back."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import curve, double, mixed, quick, rms
from pyro.infer import SVI, Trace_ELBO

from pyro_qep import QEPLVM, QEPLVMGuide, QEPLVMModel, kernels, plots

pytestmark = pytest.mark.filterwarnings("ignore:All .* latent axes", "ignore:The bound was still")
OPTIONS = {"n_inducing": 10, "max_iter": 200, "init": "pca", "random_state": 0, "verbose": False}
TABLE, CLEAN, _ = curve(60, noise=0.1)


def train(model, guide, Y, steps, rate=0.01, **more):
    svi = SVI(model, guide, pyro.optim.Adam({"lr": rate}), Trace_ELBO())
    for _ in range(steps):
        svi.step(Y, **more)


def test_a_script_scores_as_the_estimator_does(tmp_path):
    frame, new = (pd.DataFrame(50 + 9 * curve(60, noise=0.1, seed=s)[0]) for s in (0, 1))
    frame.iloc[::7, 2] = np.nan
    model, guide, Y = QEPLVM(1, **OPTIONS).to_pyro(frame)
    assert Y.isnan().sum() == 9
    train(model, guide, Y, 60)
    before = guide.loc.detach().clone()
    lvm = QEPLVM().from_pyro(model, guide, frame)
    assert torch.equal(guide.loc, before) and lvm.n_components == 1
    assert lvm.q_ == pytest.approx(model.shape().item())
    assert lvm.score(new) == pytest.approx(QEPLVM(1, **OPTIONS).fit(frame).score(new), abs=0.5)
    assert rms(lvm.impute(frame).iloc[::7, 2] - (50 + 9 * CLEAN[::7, 2])) < 0.9
    lvm.save(tmp_path / "model.qep")
    assert QEPLVM.load(tmp_path / "model.qep").score(new) == pytest.approx(lvm.score(new))
    assert plots.history(lvm).figure and plots.latent(lvm).collections
    for other in (frame[::-1], Y):
        with pytest.raises(ValueError, match="same order"):
            QEPLVM().from_pyro(model, guide, other)


def test_a_pair_of_ones_own_keeps_its_units(tmp_path):
    Y = double(2 * (TABLE - TABLE.mean(0)) + 0.3)
    model = QEPLVMModel(60, 6, 1, q=1.5, n_inducing=10)
    train(model, guide := QEPLVMGuide(model, Y), Y, 120, 0.05)
    QEPLVM().from_pyro(model, guide, Y).save(tmp_path / "model.qep")
    lvm = QEPLVM.load(tmp_path / "model.qep")
    clean = 2 * (CLEAN - TABLE.mean(0)) + 0.3
    assert rms(lvm.inverse_transform(lvm.transform(Y)) - clean) < 0.16 and lvm.q == 1.5
    model.decoder.kernel = kernels.Matern32(1)
    with pytest.raises(ValueError, match=r"mapping\.kernel is not"):
        QEPLVM().from_pyro(model, guide, Y)


@pytest.mark.usefixtures("hurried")
@pytest.mark.parametrize(
    ("options", "side"),
    [
        ({"likelihood": "auto"}, {}),
        ({"hidden": (2,)}, {}),
        ({"encoder": True}, {}),
        ({"coupling": "joint", "q": 1.5}, {}),
        ({"views": {"a": [0, 1], "b": [2, 3, 4, 5]}}, {"prior_mean": np.arange(24) / 24}),
        ({}, {"time": np.arange(24)[::-1]}),
    ],
)
def test_richer_pairs_come_back(options, side):
    table = mixed(24) if "likelihood" in options else np.r_[TABLE[:23], TABLE[:1]]
    settings = OPTIONS | options | {"max_iter": 3, "n_inducing": 4}
    model, guide, Y = QEPLVM(2, **settings).to_pyro(table, **side)
    train(model, guide, Y, 2, 1e-9)
    lvm = QEPLVM().from_pyro(model, guide, table, **side)
    expected = quick(table, side, **settings)
    torch.testing.assert_close(lvm.model_.lengthscale, expected.model_.lengthscale)
    assert np.isfinite(lvm.score(table, **side))


def test_own_sites_and_parameters_come_back():
    class Model(QEPLVMModel):
        def forward(self, Y=None, index=None):
            pyro.factor("pull", -100 * (pyro.param("w", torch.tensor(0.0)) - 2).square())
            pyro.sample("z", dist.Normal(0.0, 1.0))
            return super().forward(Y, index)

    lvm = type("Own", (QEPLVM,), {"model_class": Model})(1, **OPTIONS | {"max_iter": 3})
    model, guide, Y = lvm.to_pyro(TABLE)
    before = model.own.shared("z").log_scale.item()
    train(model, guide, Y, 10, 0.05)
    fitted = lvm.from_pyro(model, guide, TABLE).model_
    assert fitted.param_w == pyro.param("w") > 0.4
    assert fitted.own.shared("z").log_scale > before + 0.3
    with pytest.raises(ValueError, match="model_class"):
        QEPLVM().from_pyro(model, guide, TABLE)


def test_what_a_step_cannot_be_given_is_refused():
    with pytest.raises(ValueError, match="covariates"):
        QEPLVM().to_pyro(TABLE, covariates=np.arange(60))
