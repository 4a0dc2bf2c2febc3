"""What a saved file gives away, and who may read it."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import curve, fitted, quick, rms
from scipy.spatial.distance import cdist

from pyro_qep import QEPLVM, QEPClassifier, files

TABLE = pd.DataFrame(curve(61, 4)[0] + 3, [f"patient{i}" for i in range(61)], list("abcd"))
HOLED = TABLE.mask(np.arange(244).reshape(61, 4) % 33 == 0)


@cache
def lvm():
    return quick(TABLE, max_iter=60, n_inducing=8)


def numbers(path):
    arrays = files.read_archive(path, "QEPLVM", "QEPClassifier")[1].values()
    return np.concatenate([part.ravel() for part in arrays if part.dtype.kind == "f"])


def test_a_file_holds_no_cell_and_no_row_name(tmp_path):
    lvm().save(tmp_path / "plain.qep")
    lvm().save(tmp_path / "whole.qep", data=True)
    for name, holds in (("plain.qep", False), ("whole.qep", True)):
        apart = np.abs(numbers(tmp_path / name)[:, None] - TABLE.to_numpy().ravel()).min(0)
        assert ((apart < 1e-12) == holds).all()
        assert (b"patient" in (tmp_path / name).read_bytes()) == holds


def test_without_its_table_a_model_gives_the_same_numbers(tmp_path):
    lvm().save(tmp_path / "model.qep")
    loaded = QEPLVM.load(tmp_path / "model.qep")
    np.testing.assert_array_equal(loaded.map_, lvm().map_)
    for method in ("transform", "score_samples", "map"):
        found, expected = (getattr(one, method)(HOLED[:9]) for one in (loaded, lvm()))
        np.testing.assert_allclose(found, expected)
    error = (loaded.impute(HOLED) - TABLE).to_numpy()[HOLED.isna()]
    assert rms(error) < 4 * 0.05  # the noise
    assert loaded.to_arviz(TABLE, num_samples=2).observed_data["row"][0] == "patient0"
    with pytest.raises(ValueError, match="pass the rows"):
        loaded.to_arviz()


@pytest.mark.filterwarnings("ignore")
def test_a_classifier_keeps_no_row(tmp_path):
    labels = curve(61, 4)[2] > 0
    classifier = QEPClassifier(2, max_iter=40, random_state=0, verbose=False).fit(TABLE, labels)
    classifier.save(tmp_path / "classifier.qep")
    loaded = QEPClassifier.load(tmp_path / "classifier.qep")
    np.testing.assert_allclose(loaded.predict_proba(TABLE), classifier.predict_proba(TABLE))
    for before, after in zip(classifier.estimators_, loaded.estimators_, strict=True):
        assert 3 * len(after.embedding_) <= len(before.embedding_)
        assert 2 * len(after.model_.decoder.inducing) <= len(before.embedding_)
        assert cdist(after.embedding_, before.embedding_).min() > 0
        assert not after.guide_.loc.any()


@pytest.mark.parametrize("mode", [0o600, 0o640])
def test_saving_over_a_file_keeps_its_mode(mode, tmp_path):
    path = tmp_path / "model.qep"
    path.touch()
    path.chmod(mode)
    fitted().save(path)
    assert path.stat().st_mode & 0o777 == mode
