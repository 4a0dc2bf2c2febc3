"""The process around us: threads, and Ctrl-C."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyro
import pytest
import torch
from helpers import curve, fitted

from pyro_qep import QEPLVM, QEPImputer, private
from pyro_qep.inference.train.loop import Trainer

NEW = curve(4, seed=1)[0]


@pytest.fixture
def restless():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.usefixtures("restless")
def test_threads_get_their_own_answers():
    models = [fitted(), fitted("cell")] * 3
    expected = [lvm.transform(NEW) for lvm in models]
    law = pyro.distributions.Normal(torch.zeros(()), 1)
    draws = []
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(lvm.transform, NEW) for lvm in models]
        while not all(job.done() for job in jobs) and len(draws) < 2000:
            draws.append(pyro.sample("X", law).item())
    np.testing.assert_allclose([job.result() for job in jobs], expected)
    assert not private.handlers()
    assert len(set(draws)) > 0.99 * len(draws)


@pytest.mark.parametrize("estimator", [QEPLVM, QEPImputer])
def test_an_interrupt_keeps_the_state_and_goes_on_up(estimator, monkeypatch):
    step = Trainer.step

    def interrupted(self):
        if self.schedule.step == 30:
            raise KeyboardInterrupt
        step(self)

    monkeypatch.setattr(Trainer, "step", interrupted)
    found = estimator(1, n_inducing=5, init="pca", verbose=False)
    with pytest.raises(KeyboardInterrupt):
        found.fit(curve(30)[0])
    assert getattr(found, "lvm_", found).interrupted_
    assert np.isfinite(found.transform(NEW)).all()
