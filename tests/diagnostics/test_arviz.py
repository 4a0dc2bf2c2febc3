"""These run under ArviZ 0.23 and 1.x alike."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import curve, fitted, quick, rms

from pyro_qep import run_nuts, validate
from pyro_qep.diagnostics import convergence, problems
from pyro_qep.plots.report import validation_report

pytestmark = pytest.mark.filterwarnings("ignore")
OLD = az.__version__.startswith("0.")
# On ten rows, noise alone explains the table nearly as well, and some seeds end there.
FRAME = pd.DataFrame(10 * curve(16, 4, 0.1)[0] + 5, [f"cell {i}" for i in range(16)], list("abcd"))
SHORT = {"num_chains": 2, "num_samples": 40, "n_jobs": 1, "max_tree_depth": 4, "random_state": 0}


@pytest.fixture(scope="module")
def result():
    before = torch.get_rng_state()
    found = validate(FRAME, 1, q=1.5, **SHORT)
    assert torch.equal(before, torch.get_rng_state())
    return found


@pytest.fixture(scope="module", params=["NUTS", "SVI"])
def data(request, result):
    return (
        result.nuts
        if request.param == "NUTS"
        else result.lvm.to_arviz(num_samples=80, random_state=0)
    )


def test_names_and_units(data):
    assert data.posterior["X"].dims == ("chain", "draw", "row", "axis")
    assert data.observed_data["Y"].sel(row="cell 3", column="b") == FRAME.loc["cell 3", "b"]
    assert rms(data.posterior_predictive["Y"].mean(["chain", "draw"]) - FRAME) < 2
    assert not hasattr(data, "log_likelihood")  # A row's latent has seen the row.
    assert {"noise", "variance", "lengthscale"} <= set(data.posterior)


def test_summary(data):
    summary = az.summary(data, var_names=["fitted"])
    assert float(summary["mean"].iloc[0]) == pytest.approx(FRAME.iloc[0, 0], abs=3)


def test_plots_and_netcdf(data, tmp_path):
    az.plot_trace(data, var_names=["X"], coords={"row": ["cell 0"]})
    az.plot_ppc(data, num_pp_samples=5) if OLD else az.plot_ppc_dist(data, num_samples=5)
    assert len(plt.get_fignums()) >= 2
    plt.close("all")
    data.to_netcdf(str(tmp_path / "draws.nc"))
    assert az.from_netcdf(str(tmp_path / "draws.nc")).posterior["X"].equals(data.posterior["X"])


def test_svi_draws_are_not_dressed_as_chains():
    lvm = fitted()
    data = lvm.to_arviz(num_samples=400, random_state=0)
    assert (
        data.posterior.sizes["chain"] == 1 and "not a Markov chain" in data.posterior.attrs["note"]
    )
    X, design = data.posterior["X"].to_numpy()[0], lvm.embedding_[:, : lvm.n_active_dims_]
    moves = X - lvm.embedding_
    unstretched = moves - design @ np.linalg.pinv(design) @ moves
    assert (unstretched.std(0) / lvm.embedding_std_).mean() == pytest.approx(1, abs=0.03)
    repeated = quick(FRAME.set_axis(["same"] * 16), max_iter=5).to_arviz(num_samples=2)
    assert len(set(repeated.posterior["row"].values)) == 16


def test_short_chains_are_not_trusted(result):
    assert not result.trusted and "CANNOT be trusted" in str(result)
    assert result.table.loc["fitted", "correlation of means"] > 0.95
    assert "CANNOT" in validation_report(result).get_suptitle()
    assert {"diverging", "energy", "lp", "n_steps", "step_size"} <= set(result.nuts.sample_stats)


def test_only_mixed_chains_are_trusted(result):
    nuts = result.nuts.isel(draw=np.zeros(600, int))
    for name in ("distance", "fitted", "noise"):
        nuts.posterior[name].values[:] = np.random.default_rng(0).normal(
            size=nuts.posterior[name].shape
        )
    nuts.sample_stats["diverging"].values[:] = False
    assert not problems(nuts, convergence(nuts))
    nuts.posterior["noise"].values[0] += 1
    assert "R-hat" in problems(nuts, convergence(nuts))[0]


def test_parallel_chains_equal_serial_ones():
    options = SHORT | {"num_samples": 5, "q": 1.5, "coupling": "joint"}
    serial, parallel = (run_nuts(FRAME, 1, **options | {"n_jobs": n}) for n in (1, 2))
    np.testing.assert_allclose(serial.posterior["noise"], parallel.posterior["noise"])
