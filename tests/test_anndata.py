import anndata
import numpy as np
import pytest
from helpers import curve, quick
from scipy import sparse

from pyro_qep.anndata import qep

pytestmark = pytest.mark.filterwarnings("ignore")
OPTIONS = {"n_inducing": 16, "max_iter": 20, "init": "pca", "verbose": False}


def test_layer_mask_covariates_and_a_round_trip(tmp_path):
    table, batch = curve(40)[0], list("ab") * 20
    cells = anndata.AnnData(np.ones((40, 6)), {"batch": batch}, {"keep": np.arange(6) < 4})
    cells.layers["log"] = sparse.csc_matrix(table)
    assert qep(cells, 2, layer="log", mask_var="keep", covariates="batch", **OPTIONS) is None
    cells.write_h5ad(tmp_path / "cells.h5ad")
    saved, expected = (
        anndata.read_h5ad(tmp_path / "cells.h5ad"),
        quick(table[:, :4], {"covariates": batch}, max_iter=20),
    )
    np.testing.assert_allclose(saved.obsm["X_qep"], expected.embedding_, atol=1e-6)
    assert saved.uns["qep"]["q"] == pytest.approx(expected.q_)


def test_copy_key_and_errors():
    cells = anndata.AnnData(curve(20)[0])
    assert set(qep(cells, 2, key_added="mine", copy=True, **OPTIONS).obsm) == {"mine", "mine_std"}
    assert not cells.obsm
    with pytest.raises(ValueError, match="layers has no 'x'"):
        qep(cells, layer="x")
