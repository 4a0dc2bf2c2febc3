import anndata
import numpy as np
import pytest
from helpers import curve, quick
from scipy import sparse

from pyro_qep import QEPLVM
from pyro_qep.anndata import ingest, qep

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
    factors = expected.factors()
    np.testing.assert_allclose(saved.obsm["X_qep_factors"], factors.scores, atol=1e-4)
    np.testing.assert_allclose(saved.obsm["X_qep_factors_std"], factors.std, atol=1e-4)
    np.testing.assert_allclose(saved.varm["qep_loadings"][:4], factors.loadings, atol=1e-4)
    assert not saved.varm["qep_loadings"][4:].any()
    summary = saved.uns["qep"]
    assert list(summary["factors"]["verdict"]) == list(factors.summary["verdict"])
    assert list(summary["axis_kinds"]) == list(expected.axis_kinds_)
    assert summary["n_noise_axes"] == expected.n_noise_axes_
    assert summary["dimension"] == expected.dimension_
    assert tuple(summary["dimension_range"]) == expected.dimension_range_


def test_cells_with_no_factors_can_be_saved(tmp_path):
    cells = anndata.AnnData(np.random.default_rng(0).normal(size=(100, 12)))
    qep(cells, 2, **OPTIONS | {"max_iter": 200})
    cells.write_h5ad(tmp_path / "cells.h5ad")
    assert anndata.read_h5ad(tmp_path / "cells.h5ad").varm["qep_loadings"].shape == (12, 0)


def test_copy_key_and_errors():
    cells = anndata.AnnData(curve(20)[0])
    copy = qep(cells, 2, key_added="mine", copy=True, **OPTIONS)
    assert set(copy.obsm) == {"mine", "mine_std", "mine_factors", "mine_factors_std"}
    assert set(copy.varm) == {"mine_loadings"}
    assert not cells.obsm
    assert not cells.varm
    with pytest.raises(ValueError, match="layers has no 'x'"):
        qep(cells, layer="x")


def test_ingest_matches_genes_by_name(tmp_path):
    counts = np.random.default_rng(0).poisson(np.exp(1 + 1.5 * curve(60, 30)[1]))
    cells = anndata.AnnData(np.ones((60, 30)), {"batch": list("ab") * 30})
    cells.layers["counts"] = sparse.csr_matrix(counts)
    options = OPTIONS | {"likelihood": "counts", "covariate_effect": "kernel", "max_iter": 60}
    qep(cells, 1, layer="counts", covariates="batch", return_model=True, **options).save(
        tmp_path / "m"
    )
    lvm, new = QEPLVM.load(tmp_path / "m"), cells[:20, ::-1].copy()
    ingest(new, lvm, key_added="again")
    np.testing.assert_allclose(new.obsm["again"], new.obsm["X_qep"], atol=0.01)
    spread = cells.obsm["X_qep"].std()
    np.testing.assert_allclose(
        new.obsm["again_factors"], new.obsm["X_qep_factors"], atol=0.01 / spread
    )
    with pytest.warns(match="taken as gaps: '28', '29'"):
        fewer = ingest(new[:, 2:], lvm, copy=True)
    assert np.corrcoef(fewer.obsm["X_qep"].T, new.obsm["again"].T)[0, 1] > 0.98
    with pytest.raises(ValueError, match="lack 20 of"):
        ingest(new[:, 20:], lvm)


def test_options_name_genes():
    counts = np.random.default_rng(0).poisson(3.0, (20, 4)).astype(float)
    cells = anndata.AnnData(sparse.csr_matrix(counts), var={"keep": [False, True, True, True]})
    cells.var_names = list("abcd")
    named = {"views": {"one": ["a", "d", "b"], "two": "c"}, "likelihood": {"c": "counts"}}
    options = OPTIONS | named | {"max_iter": 2, "bounds": {"a": (0, 1), "d": (0, 2)}}
    lvm = qep(cells, 2, mask_var="keep", return_model=True, **options)
    assert lvm.likelihood_ == {"b": "continuous", "c": "counts", "d": "continuous"}
    assert lvm.views == {"one": ["d", "b"], "two": ["c"]}
    assert lvm.sample(50, 0)[:, 2].max() <= 2
