"""Columns and rows are matched by name, and levels keep their values."""

import warnings
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from helpers import curve, quick

from pyro_qep import QEPLVM, QEPClassifier
from pyro_qep.data.arrays import to_numpy
from pyro_qep.data.frames import aligned
from pyro_qep.data.side import Covariates, Side
from pyro_qep.kinds import Columns
from pyro_qep.progress import progress

TABLE, BIG = curve(24, 3)[0], 2**53
BRIEF = {"max_iter": 2, "n_inducing": 4}
COLUMNS = dict(zip("abc", TABLE.T, strict=True))
DESIGN = {"dose": np.arange(24.0), "age": np.cos(np.arange(24.0))}


@cache
def polars_fit():
    return quick(pl.DataFrame(COLUMNS), {"covariates": pl.DataFrame(DESIGN)}, **BRIEF)


@pytest.mark.parametrize(
    "labels", [[2, 0, 1], pd.MultiIndex.from_tuples([("x", 1), ("x", 2), ("y", 1)])]
)
def test_columns_with_any_labels(labels, tmp_path):
    frame = pd.DataFrame(TABLE, columns=labels)
    frame.iloc[0, 0], frame.iloc[:, 2] = np.nan, np.arange(24.0) % 2
    quick(frame, likelihood={labels[2]: "binary"}, **BRIEF).save(tmp_path / "m.qep")
    lvm = QEPLVM.load(tmp_path / "m.qep")
    assert lvm.likelihood_ == dict(zip(labels, ["continuous"] * 2 + ["binary"], strict=True))
    assert not hasattr(lvm, "feature_names_in_")
    pd.testing.assert_frame_equal(lvm.impute(frame.iloc[:2, ::-1]), lvm.impute(frame[:2]))
    with pytest.raises(ValueError, match="lacks columns"):
        lvm.transform(frame.iloc[:, 1:])


def test_a_classifier_matches_integer_labels(tmp_path):
    frame = pd.DataFrame(TABLE[:4])
    with warnings.catch_warnings(action="ignore"):
        QEPClassifier(1, verbose=False, **BRIEF).fit(frame, [0, 1] * 2).save(tmp_path / "c.qep")
    scores = QEPClassifier.load(tmp_path / "c.qep").class_scores
    np.testing.assert_array_equal(scores(frame.iloc[:, ::-1]), scores(frame))


def test_polars_frames():
    holed = {name: [None, *values[1:3]] for name, values in COLUMNS.items()}
    design = pd.DataFrame(DESIGN)[:3]
    expected = polars_fit().impute(pd.DataFrame(holed), covariates=design)
    filled = polars_fit().impute(
        pl.DataFrame(holed).select("c", "a", "b"),
        covariates=pl.DataFrame(DESIGN)[:3, ["age", "dose"]],
    )
    assert isinstance(filled, pl.DataFrame) and filled.columns == list("abc")
    np.testing.assert_array_equal(filled, expected)


def test_polars_types():
    grade = pl.Series(["low", None], dtype=pl.Enum(["low", "high"]))
    given = {"grade": grade, "id": [BIG + 1, None], "flag": [True, None], "text": ["x", None]}
    kinds = dict.fromkeys(given, "categorical")
    found = Columns.learn(to_numpy(pl.DataFrame(given)), kinds, None).kinds
    assert [k.levels for k in found] == [("low", "high"), (BIG + 1,), (False, True), ("x",)]


def test_rows_are_matched_by_their_index():
    frame, design = pd.DataFrame(COLUMNS)[:3], pd.DataFrame(DESIGN)[:3]
    first, second = (polars_fit().transform(frame, covariates=d) for d in (design, design[::-1]))
    np.testing.assert_array_equal(first, second)
    named, dose = frame.set_axis(list("uvw")), design["dose"]
    assert aligned({"d": dose.set_axis(list("wuv"))}, named, "extra")["d"].tolist() == [1, 2, 0]
    assert aligned(dose, named, "time") is dose
    for index in ("uvx", "uuv"):
        with pytest.raises(ValueError, match="index of time"):
            aligned(dose.set_axis(list(index)), named, "time")


def test_input_features_are_checked():
    assert polars_fit().get_feature_names_out(list("abc")).tolist() == ["z1", "z2"]
    with pytest.raises(ValueError, match="input_features"):
        polars_fit().get_feature_names_out(list("cba"))


def test_declared_empty_and_exact_levels(tmp_path):
    gaps = [None] * 24
    frame = pd.DataFrame(COLUMNS).assign(
        site=pd.Categorical(["u", "v"] * 12, categories=list("uvw")),
        grade=pd.Categorical(["low", "high"] * 12, ["low", "mid", "high", "top"], ordered=True),
        unasked=pd.Categorical(gaps, categories=list("pq")),
        flag=pd.array(gaps, "boolean"),
        note=gaps,
        price=[Decimal(i) / 10 for i in range(24)],
        code=[BIG, BIG + 1] * 12,
    )
    quick(frame, likelihood="auto", **BRIEF).save(tmp_path / "m.qep")
    lvm, new = QEPLVM.load(tmp_path / "m.qep"), frame[:2].assign(site="w", grade="mid", flag=True)
    assert lvm.likelihood_["price"] == "continuous"
    assert np.isfinite(lvm.score(new))
    filled = lvm.impute(new)
    assert filled["note"].isna().all() and set(filled["unasked"]) <= set("pq")
    assert filled["code"].tolist() == [BIG, BIG + 1]
    assert Columns.learn(frame, {"site": list("wvu")}, None).kinds[3].levels == tuple("wvu")


def test_levels_of_covariates():
    known = Covariates.learn(pd.Series(pd.Categorical([1, 1, 1, 2], [1, 2, 3])), 4)
    found = known.encode(pd.Series([1.0, 3.0]), 2)
    np.testing.assert_allclose(found, np.array([[1, 0, 0], [0, 0, 1]]) - [0.75, 0.25, 0])
    assert Covariates.learn([Decimal(1), Decimal(3)], 2).encode([2.5], 1) == 0.5


def test_bfloat16():
    assert to_numpy(torch.tensor([1.5], dtype=torch.bfloat16)).tolist() == [1.5]
    with pytest.raises(ValueError, match="dtype"):
        quick(TABLE, dtype=torch.bfloat16)


def test_time_as_in_fit():
    days = pd.date_range("2024-01-01", periods=2)
    side = Side.learn(2, 1, time=days, sequence=["a", "b"])
    with pytest.warns(UserWarning, match="one sequence"):
        side.encode(2, time=days)
    with pytest.raises(ValueError, match="must hold dates"):
        side.encode(2, time=days - days[0], sequence=["a", "b"])
    for time in ([202412, 202501], [20241231, 20250101]):
        with pytest.warns(UserWarning, match="look like dates"):
            Side.learn(2, 1, time=time)
    with warnings.catch_warnings(action="error"):
        Side.learn(2, 1, time=[2024, 2025]), Side.learn(2, 1, time=[202412, 202475])


def test_a_refused_count_is_printed_in_full():
    with pytest.raises(ValueError, match="16,777,217"):
        quick(np.full((3, 2), 2**24 + 1), likelihood="counts")


@pytest.mark.parametrize(("terminal", "variable"), [(True, ""), (True, "1"), (False, "")])
def test_progress_is_for_terminals(terminal, variable, monkeypatch, capsys):
    monkeypatch.setenv("TQDM_DISABLE", variable)
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    list(progress(True, range(3)))
    assert bool(capsys.readouterr().err) == (terminal and not variable)
