import copy
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import curve, fitted, mixed, quick, rms
from pyro.contrib import gp

from pyro_qep import QEPLVM, QEPClassifier, QEPOutlierDetector, files

DATA = Path(__file__).parents[1] / "data"
SAMPLED = 2 / 128**0.5  # Two standard errors of a score from 128 weights whose spread is their mean
TABLE = pd.DataFrame(curve(30)[0], columns=list("abcdef"))
SIDE = {"covariates": pd.DataFrame({"batch": list("xy") * 15}), "prior_mean": curve(30)[2]}


@pytest.mark.parametrize(
    ("options", "side"),
    [
        ({}, SIDE),
        ({"coupling": "joint", "q": 1.5}, {}),
        ({"encoder": True}, {}),
        ({"init": curve(30)[0][:, :2]}, {}),
    ],
)
def test_round_trip(tmp_path, options, side):
    lvm = quick(TABLE, side, max_iter=15, **options)
    lvm.save(tmp_path / "model.qep")
    loaded = QEPLVM.load(tmp_path / "model.qep")
    for name in (
        name for name in vars(lvm) if name.endswith("_") and name not in ("model_", "guide_")
    ):
        np.testing.assert_equal(getattr(loaded, name), getattr(lvm, name))
    np.testing.assert_equal(loaded.get_params(), lvm.get_params())
    np.testing.assert_allclose(
        loaded.score_samples(TABLE, **side), lvm.score_samples(TABLE, **side)
    )
    np.testing.assert_allclose(loaded.sample(3, 0), lvm.sample(3, 0))


def test_an_own_kernel_is_passed_again(tmp_path):
    lvm = quick(TABLE, max_iter=15, kernel=gp.kernels.RBF(2))
    lvm.save(tmp_path / "model.qep")
    with pytest.raises(ValueError, match="kernel="):
        QEPLVM.load(tmp_path / "model.qep")
    loaded = QEPLVM.load(tmp_path / "model.qep", kernel=gp.kernels.RBF(2))
    np.testing.assert_allclose(loaded.transform(TABLE), lvm.transform(TABLE), atol=1e-8)


def test_format_version_one_opens():
    expected = json.loads((DATA / "v1.json").read_text())
    lvm, classifier = (
        QEPLVM.load(DATA / "v1_lvm.qep"),
        QEPClassifier.load(DATA / "v1_classifier.qep"),
    )
    np.testing.assert_allclose(lvm.embedding_, expected["embedding"])
    np.testing.assert_allclose(lvm.score_samples(TABLE, **SIDE), expected["scores"], atol=1e-4)
    np.testing.assert_allclose(classifier.predict_proba(TABLE), expected["chances"], atol=0.01)
    assert list(classifier.classes_) == ["high", "low"]


def test_format_version_two_opens():
    expected, table = json.loads((DATA / "v2.json").read_text()), mixed(30)
    for name, side in (("deep", {}), ("time", {"time": np.arange(30)}), ("views", {})):
        lvm = QEPLVM.load(DATA / f"v2_{name}.qep")
        np.testing.assert_allclose(lvm.embedding_, expected[name]["embedding"])
        np.testing.assert_allclose(
            lvm.score_samples(table, **side), expected[name]["scores"], atol=SAMPLED
        )


def test_mixed_kinds_with_views_of_version_two_give_the_same_numbers():
    expected, table = json.loads((DATA / "v2.json").read_text())["views"], mixed(30)
    lvm = QEPLVM.load(DATA / "v2_views.qep")
    holed = table.mask(np.arange(table.size).reshape(table.shape) % 9 == 0)
    np.testing.assert_allclose(lvm.transform(holed), expected["transform"], atol=1e-5)
    filled, spread = (part[list("abc")] for part in lvm.impute(holed, return_std=True))
    assert (abs(filled - np.array(expected["filled"])) <= 4 * spread / 64**0.5).all(
        axis=None
    )  # 64 draws' worth
    np.testing.assert_allclose(lvm.view_relevance_, expected["view_relevance"])


def test_an_old_file_keeps_its_scores_when_saved_again(tmp_path):
    (lvm := QEPLVM.load(DATA / "v2_views.qep")).save(tmp_path / "again.qep")
    found = (one.score_samples(mixed(3)) for one in (lvm, QEPLVM.load(tmp_path / "again.qep")))
    np.testing.assert_allclose(*found)


def test_what_new_rows_keep_is_not_pickled_and_follows_the_model():
    before = fitted().score_samples(rows := curve(2)[0])
    twin = pickle.loads(pickle.dumps(fitted()))
    np.testing.assert_allclose(twin.score_samples(rows), before)
    twin.model_.decoder.inducing.data.add_(0.5)
    np.testing.assert_allclose(twin.score_samples(rows), copy.deepcopy(twin).score_samples(rows))


def test_a_classifier_of_version_two_opens():
    expected = json.loads((DATA / "v2.json").read_text())["classifier"]
    found = QEPClassifier.load(DATA / "v2_classifier.qep").predict_proba(curve(30)[0])
    np.testing.assert_allclose(found, expected["chances"], atol=SAMPLED / 4)  # the logistic slope


def test_format_version_three_opens():
    expected, lvm = json.loads((DATA / "v3.json").read_text()), QEPLVM.load(DATA / "v3_lvm.qep")
    table = np.c_[curve(30)[0], np.ones(30)]
    np.testing.assert_allclose(lvm.map_, expected["map"], atol=1e-5)
    np.testing.assert_allclose(lvm.embedding_std_, expected["std"], atol=1e-5)
    np.testing.assert_allclose(lvm.transform(table), expected["transform"], atol=1e-4)
    # The fixed draws are not the same in every build of torch.
    assert rms(lvm.score_samples(table) - expected["scores"]) < SAMPLED / 2


def test_a_checkpoint_of_version_one_resumes(tmp_path):
    state = shutil.copy(DATA / "v1.ckpt", tmp_path)
    options = {"checkpoint": state, "n_inducing": 4, "max_iter": 100, "tol": 0}
    with pytest.raises(ValueError, match="noise='shared'"):
        quick(TABLE.round(6), **options)
    lvm = quick(TABLE.round(6), noise="shared", standardize="global", **options)
    saved = files.read_archive(DATA / "v1.ckpt", "checkpoint")[1]["history"][:, 0]
    assert np.array_equal(lvm.elbo_history_[: len(saved)], saved)
    assert lvm.elbo_history_[-5:].mean() > saved[-5:].mean()


def test_bad_files_are_refused(tmp_path):
    path, good = tmp_path / "model.qep", (DATA / "v1_lvm.qep").read_bytes()
    for content in (b"", b"text", good[: len(good) // 2], good[:900] + b"xxxx" + good[904:]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            QEPLVM.load(path)
    files.write_archive(path, "QEPLVM", {"version": 99}, {})
    with pytest.raises(ValueError, match="upgrade"):
        QEPLVM.load(path)
    with pytest.raises(ValueError, match="holds a QEPClassifier"):
        QEPLVM.load(DATA / "v1_classifier.qep")


def test_loading_runs_no_pickle(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with (
        zipfile.ZipFile(tmp_path / "model.qep", "w") as archive,
        archive.open("header.npy", "w") as entry,
    ):
        np.save(entry, np.array([Trap()]))
    with pytest.raises(ValueError, match="not a pyro_qep file"):
        QEPLVM.load(tmp_path / "model.qep")
    assert not (tmp_path / "ran").exists()


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(file, **_):
        file.write(b"half")
        raise OSError("no space")

    path = tmp_path / "model.qep"
    path.write_text("old")
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="no space"):
        fitted().save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def saved_by_version_three(name):
    return json.loads((DATA / "v3.json").read_text())[name]


def test_a_detector_of_version_three_opens(tmp_path):
    expected = saved_by_version_three("detector")
    detector = QEPOutlierDetector.load(DATA / "v3_detector.qep")
    new = mixed(5, 3)[["a", "b", "c", "answer"]].assign(level=1.0)
    new.loc[0, "a"] = 4
    np.testing.assert_allclose(detector.score_samples(new), expected["scores"], atol=1e-4)
    np.testing.assert_allclose(detector.explain(new), expected["surprise"], atol=1e-4)
    assert detector.offset_ == pytest.approx(expected["offset"], abs=1e-4)
    with pytest.raises(ValueError, match="a patch on each training row"):
        detector.save(tmp_path / "again.qep")
    detector.save(tmp_path / "again.qep", data=True)
    again = QEPOutlierDetector.load(tmp_path / "again.qep")
    np.testing.assert_array_equal(again.decision_function(new), detector.decision_function(new))


def test_bounds_donors_and_a_map_of_version_three_open():
    expected = saved_by_version_three("bounds")
    lvm = QEPLVM.load(DATA / "v3_bounds.qep")
    holed = pd.DataFrame(curve(60, 3)[0][:8] + 2, columns=list("abc"))
    holed.iloc[3, 0] = 500
    holed.iloc[::2, 1] = np.nan
    error = np.abs(lvm.impute(holed).to_numpy() - expected["filled"])
    assert (error <= 4 * np.array(expected["spread"]) / 64**0.5 + 1e-6).all()  # 64 draws' worth
    assert lvm.bounds == {"b": [1.0, 3.1]}
    np.testing.assert_allclose(lvm.map_, expected["map"], atol=1e-3)
    np.testing.assert_allclose(lvm.map(holed)[1::2], expected["placed"][1::2], atol=1e-2)
    assert lvm.to_arviz(num_samples=2).observed_data["row"][3] == "r3"


def test_jumps_of_version_three_open():
    expected = saved_by_version_three("jumps")
    lvm = QEPLVM.load(DATA / "v3_jumps.qep")
    generator = np.random.default_rng(0)
    table = np.repeat(generator.normal(size=(2, 4)), 15, 0) + 0.05 * generator.normal(size=(30, 4))
    np.testing.assert_allclose(lvm.jump_proba_, expected["proba"], atol=1e-5)
    found = lvm.transform(table, time=np.arange(30))
    np.testing.assert_allclose(found, expected["transform"], atol=1e-3)


def test_a_classifier_of_version_three_opens():
    found = QEPClassifier.load(DATA / "v3_classifier.qep").class_scores(curve(30)[0])
    np.testing.assert_allclose(found, saved_by_version_three("classifier")["scores"], atol=0.01)


def saved_by_version_four(name):
    return json.loads((DATA / "v4.json").read_text())[name]


def test_a_model_of_version_four_opens_without_its_table():
    expected, lvm = saved_by_version_four("lvm"), QEPLVM.load(DATA / "v4_lvm.qep")
    assert list(lvm.axis_kinds_) == ["active", "active", "noise"]
    np.testing.assert_allclose(lvm.embedding_, expected["embedding"], atol=1e-5)
    np.testing.assert_allclose(lvm.map_, expected["map"], atol=1e-5)
    np.testing.assert_allclose(lvm.transform(mixed(30)), expected["transform"], atol=1e-3)
    np.testing.assert_allclose(lvm.outlier_scores(mixed(30))[0], expected["oddness"], atol=1e-3)
    assert rms(lvm.score_samples(mixed(30)) - expected["scores"]) < SAMPLED / 2
    bounds = lvm.set_params(scoring="elbo").score_samples(mixed(30))
    np.testing.assert_allclose(bounds, expected["bounds"], atol=1e-3)


def test_a_detector_of_version_four_opens():
    expected = saved_by_version_four("detector")
    detector = QEPOutlierDetector.load(DATA / "v4_detector.qep")
    found = detector.score_samples(TABLE[:5].assign(a=[4, 0, 0, 0, 0]))
    np.testing.assert_allclose(found, expected["scores"], atol=1e-4)
    assert detector.offset_ == pytest.approx(expected["offset"], abs=1e-4)


def test_a_classifier_of_version_four_opens():
    found = QEPClassifier.load(DATA / "v4_classifier.qep").class_scores(TABLE)
    np.testing.assert_allclose(found, saved_by_version_four("classifier")["scores"], atol=0.01)


@pytest.mark.parametrize("version", [2, 3, 4])
def test_an_old_checkpoint_resumes_to_a_bound_as_high_as_its_own(tmp_path, version):
    state = shutil.copy(DATA / f"v{version}.ckpt", tmp_path)
    saved = files.read_archive(state, "checkpoint")[1]["history"][:, 0]
    lvm = quick(TABLE.round(6), checkpoint=state, n_inducing=4, max_iter=100, tol=0)
    own = json.loads((DATA / f"v{version}.json").read_text())["checkpoint"]["history"][-10:]
    assert np.array_equal(lvm.elbo_history_[: len(saved)], saved)
    assert lvm.elbo_history_[-10:].mean() > np.mean(own) - np.std(own)
