"""scikit-learn's global switches, and the arrays that people pass."""

import inspect

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from helpers import curve, quick
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from pyro_qep import QEPLVM, QEPClassifier
from pyro_qep.data.side import NAMES

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("hurried")]
TABLE, _, POSITION = curve(36)
GAPS = np.arange(TABLE.size).reshape(TABLE.shape) % 13 == 0
SMALL = {"n_inducing": 5, "max_iter": 4, "random_state": 0, "verbose": False}


@pytest.mark.parametrize("options", [{}, {"hidden": (3,)}])
def test_pandas_output(options):
    with sklearn.config_context(transform_output="pandas"):
        lvm = QEPLVM(2, **SMALL | options).fit(pd.DataFrame(np.where(GAPS, np.nan, TABLE)))
        assert (
            list(lvm.transform(TABLE))
            == list(lvm.transform(TABLE, return_std=True)[0])
            == ["z1", "z2"]
        )
        assert lvm.inverse_transform(lvm.fit_transform(TABLE)).shape == TABLE.shape


@pytest.mark.parametrize(
    "table",
    [
        np.ma.masked_array(np.where(GAPS, -999, TABLE), GAPS),
        list(np.ma.masked_array(np.where(GAPS, np.inf, TABLE), GAPS)),
        np.where(GAPS, pd.NA, TABLE.astype(object)),
        np.where(GAPS, pd.NA, TABLE.astype(object)).tolist(),
        np.where(GAPS, None, TABLE.astype(object)),
        pd.DataFrame(np.where(GAPS, pd.NA, TABLE.astype(object))),
        pd.DataFrame(TABLE).astype("Float64").mask(GAPS),
    ],
)
def test_every_kind_of_gap_is_nan(table):
    holed = np.where(GAPS, np.nan, TABLE)
    lvm, expected = quick(table, **SMALL), quick(holed, **SMALL)
    np.testing.assert_allclose(lvm.embedding_, expected.embedding_)
    np.testing.assert_allclose(lvm.transform(table), expected.transform(holed))


@pytest.mark.parametrize("name", NAMES)
def test_a_masked_entry_of_side_information_is_refused(name):
    options = {"likelihood": "counts"} if name == "exposure" else {}
    with pytest.raises(ValueError, match=name.rstrip("s")):
        quick(
            np.abs(9 * TABLE).round(),
            {name: np.ma.masked_equal(np.arange(1, 37), 4)},
            **SMALL | options,
        )


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_without_gradients(mode, tmp_path):
    expected = quick(TABLE, **SMALL).score(TABLE)
    with mode():
        quick(torch.tensor(TABLE), **SMALL).save(tmp_path / "model.qep")
        loaded = QEPLVM.load(tmp_path / "model.qep")
        assert loaded.score(TABLE) == pytest.approx(expected)
        assert QEPClassifier(1, **SMALL).fit(TABLE, POSITION > 0).score(TABLE, POSITION > 0) > 0.8
    assert loaded.score(TABLE) == pytest.approx(expected)


def test_side_information_is_routed():
    side = {"covariates": np.arange(36) % 2, "time": POSITION}
    wanted = dict.fromkeys(side, True)
    with sklearn.config_context(enable_metadata_routing=True):
        lvm = QEPLVM(1, init="pca", **SMALL).set_fit_request(**wanted).set_score_request(**wanted)
        search = GridSearchCV(lvm, {"q": [1, 2]}, cv=2, error_score="raise").fit(TABLE, **side)
        assert list(search.best_estimator_.side_names_) == list(side)
        chain = make_pipeline(lvm.set_transform_request(**wanted))
        np.testing.assert_allclose(
            chain.fit_transform(TABLE, **side), chain.transform(TABLE, **side), atol=1e-6
        )
    for method in ("fit", "fit_transform", "transform", "score", "score_samples", "impute"):
        assert set(NAMES) <= set(inspect.signature(getattr(QEPLVM, method)).parameters)
    with pytest.raises(TypeError, match="covariate"):
        lvm.fit(TABLE, covariate=1)
