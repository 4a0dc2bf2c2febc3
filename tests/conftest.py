import gc

import matplotlib
import pyro
import pytest
import torch
from hypothesis import HealthCheck, settings

from pyro_qep.inference.rows.embed import Embedder

matplotlib.use("Agg")
torch.set_num_threads(1)
settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=15,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks all of the libraries' objects again.


@pytest.fixture(autouse=True)
def seeded():
    pyro.set_rng_seed(0)
    pyro.clear_param_store()


@pytest.fixture
def hurried(monkeypatch):
    """Every stage runs, but briefly: for tests of the interface, which share no fitted model."""
    monkeypatch.setattr(Embedder, "steps", 1)
    monkeypatch.setattr(Embedder, "settled", 1.0)
    monkeypatch.setattr("pyro_qep.inference.train.closed_forms._SETTLING_ROWS", 1)
    monkeypatch.setattr("pyro_qep.jobs.map.layout._STEPS", 10)
