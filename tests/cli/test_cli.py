import io
import json
import os

import numpy as np
import pandas as pd
import pytest
from helpers import curve, mixed, quick, rms
from matplotlib.figure import Figure
from pages import Page
from scipy import stats
from sklearn import datasets

from pyro_qep import QEPLVM
from pyro_qep.cli import main
from pyro_qep.inference.train.loop import Trainer

QUICK = [
    "--n-components",
    "2",
    "--n-inducing",
    "12",
    "--max-iter",
    "120",
    "--init",
    "pca",
    "--quiet",
]
TABLE, _, POSITION = curve(60)
FRAME = pd.DataFrame(TABLE, np.where(POSITION > 0, "=high", "_low $x^$"), list("abcdef"))


def run(*arguments):
    try:
        return main([str(argument) for argument in arguments])
    except SystemExit as end:
        return end.code


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    FRAME.to_csv(folder / "table.csv")
    assert run("fit", folder / "table.csv", "--out", folder / "run", *QUICK, "--init", "auto") == 0
    return folder


def test_fit_writes_the_results(folder):
    embedding = pd.read_csv(folder / "run/embedding.csv")
    assert list(embedding) == ["label", "z1", "z2", "z1_std", "z2_std", "map1", "map2"]
    assert set(embedding["label"]) == {"'=high", "_low $x^$"}
    assert abs(stats.spearmanr(embedding["z1"], POSITION).statistic) > 0.99
    assert (
        json.loads((folder / "run/summary.json").read_text())["q"]
        == QEPLVM.load(folder / "run/model.qep").q_
    )
    assert (folder / "run/report.png").read_bytes().startswith(b"\x89PNG")


def test_fit_writes_the_factors_and_a_page_that_agrees_with_its_files(folder):
    factors = QEPLVM.load(folder / "run/model.qep").factors()
    scores = pd.read_csv(folder / "run/factors.csv", index_col="label")
    np.testing.assert_allclose(scores, np.c_[factors.scores, factors.std], atol=1e-9)
    loadings = pd.read_csv(folder / "run/loadings.csv", index_col="column")
    pd.testing.assert_frame_equal(
        loadings, factors.loadings, check_names=False, check_column_type=False
    )
    page = Page((folder / "run/report.html").read_text("utf-8"))
    embedding = pd.read_csv(folder / "run/embedding.csv")[["z1", "map1", "map2"]]
    np.testing.assert_allclose(page.frame[list(embedding)], embedding, atol=1e-4)
    assert page.frame["row"].tolist() == list(range(1, 61))
    assert page.data["colour"] == "label"


def test_a_dropped_column_is_in_no_page_even_when_it_is_drawn_again(tmp_path, capsys):
    names = [f"{i:03}" for i in range(60)]
    extra = {"id": names, "patient": "Jo Private", "fat": POSITION.round(2), "ward": "east"}
    FRAME.assign(**extra).to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",")
    flags = "--drop", "patient", "--id", "id,fat", "--max-iter", 3
    assert run("fit", tmp_path / "t.csv", "--out", tmp_path / "a", *QUICK, *flags) == 0
    again = "report", tmp_path / "a/model.qep", tmp_path / "t.csv", "--out"
    flags = "--label", "fat,doubt", "--axes", "2,1", "--name-rows", "007,3", "--format", "svg"
    assert run(*again, tmp_path / "b", *flags) == 0
    for name in "ab":
        text = (tmp_path / name / "report.html").read_text("utf-8")
        page = Page(text)
        assert "Jo Private" not in text
        assert page.group("Metadata") == ["id", "fat", "ward"]
        assert page.frame["id"].tolist() == names
        np.testing.assert_allclose(page.frame["fat"], extra["fat"], atol=1e-6)
        assert "still rising after max_iter=3" in page.text
    figures = ["factors", "latent_doubt", "latent_fat", "oddest", "report"]
    assert sorted(path.stem for path in (tmp_path / "b").glob("*.svg")) == figures
    drawn = (tmp_path / "b/latent_fat.svg").read_text("utf-8")
    assert all(f">{text}</text>" in drawn for text in ("007", "002", "fat"))

    (tmp_path / "a/summary.json").unlink()
    capsys.readouterr()
    assert run(*again, tmp_path / "c", "--label", "wart") == 1
    assert "Did you mean 'ward'?" in capsys.readouterr().err
    assert run(*again, tmp_path / "c", "--label", "ward", "--axes", "z1,z9") == 1
    said = capsys.readouterr().err
    assert "unless named by --label or --id: 'id', 'patient', 'fat'\n" in said
    assert "axes must be" in said
    assert not (tmp_path / "c").exists()


def test_transform_matches_columns_by_name(folder, tmp_path, capsys):
    FRAME[list("fedcba")].assign(extra=1.5).to_csv(tmp_path / "new.csv", sep=";", decimal=",")
    assert run("transform", folder / "run/model.qep", tmp_path / "new.csv") == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    np.testing.assert_allclose(
        found["z1"], pd.read_csv(folder / "run/embedding.csv")["z1"], atol=0.01
    )
    FRAME[list("abcd")].to_csv(tmp_path / "new.csv")
    assert run("transform", folder / "run/model.qep", tmp_path / "new.csv") == 1
    assert "lacks 'e', 'f'" in capsys.readouterr().err


@pytest.mark.parametrize("with_model", [False, True])
def test_impute(folder, tmp_path, with_model):
    hidden = np.arange(360).reshape(60, 6) % 13 == 0
    FRAME.mask(hidden).to_csv(tmp_path / "holes.csv")
    model = [folder / "run/model.qep"] if with_model else QUICK
    assert run("impute", *model, tmp_path / "holes.csv", "--out", tmp_path / "full.csv") == 0
    full, std = (
        pd.read_csv(tmp_path / n, index_col=0).to_numpy() for n in ("full.csv", "full_std.csv")
    )
    assert rms((full - TABLE)[hidden]) < 0.12 and np.array_equal(std > 0, hidden)


def test_impute_changes_the_gaps_alone_and_honours_bounds(folder, tmp_path, capsys):
    lines = ["f,id,e,d,c,b,a", "4,010,,0.50,1,0,1e0", ",,,,,,", "0,020,1,1,1,1,1", ",,,,,,"]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    command = "impute", folder / "run/model.qep", tmp_path / "t.csv"
    assert run(*command, "--bounds", "e=0.9:1.1") == 0
    first, holed, empty, *rest = capsys.readouterr().out.split("\n")
    fill = holed.split(",")[2]
    assert [first, holed.replace(fill, ""), *rest] == [*lines[:2], *lines[3:]]
    assert 0.9 <= float(fill) <= 1.1
    assert [bool(cell) for cell in empty.split(",")] == [True, False] + [True] * 5
    for flag in (
        "--q=1",
        "--n-components=10",
        "--likelihood=auto",
        "--covariate=id",
        "--columns=a",
    ):
        assert run(*command, flag) == 1
        assert f"{flag.split('=')[0]} cannot go with a saved model" in capsys.readouterr().err


def test_impute_replaces_only_its_own_files(folder, tmp_path, capsys):
    FRAME[:4].mask(np.eye(4, 6, dtype=bool)).to_csv(tmp_path / "t.csv")
    command = "impute", folder / "run/model.qep", tmp_path / "t.csv", "--draws", 1, "--out"
    for name in ("res_1.csv", "res_std.csv", "res_draws.png"):
        (tmp_path / name).write_text("mine")
        assert run(*command, tmp_path / "res.csv") == 1 and name in capsys.readouterr().err
        assert (tmp_path / name).read_text() == "mine" and not (tmp_path / "res.csv").exists()
        (tmp_path / name).unlink()
    assert run(*command, tmp_path / "res.csv.gz") == 0
    before = pd.read_csv(tmp_path / "res_1.csv.gz")
    (tmp_path / "res.csv.gz").chmod(0o600)
    assert run(*command, tmp_path / "res.csv.gz", "--seed", 1) == 0
    assert not pd.read_csv(tmp_path / "res_1.csv.gz").equals(before)
    assert (tmp_path / "res.csv.gz").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("command", ["impute", "transform"])
def test_a_result_has_the_format_of_its_name(folder, tmp_path, capsys, command):
    given = command, folder / "run/model.qep", folder / "table.csv", "--out"
    for name, reader in (("o.xlsx", pd.read_excel), ("o.parquet", pd.read_parquet)):
        assert run(*given, tmp_path / name) == 0 and len(reader(tmp_path / name)) == 60
    for name in ("o.xls", "o.npy", "o.json"):
        assert run(*given, tmp_path / name) == 1 and name in capsys.readouterr().err


def test_a_model_holds_its_table_only_if_asked(folder, tmp_path):
    flags = *QUICK, "--max-iter", 2, "--save-data"
    assert run("fit", folder / "table.csv", "--out", tmp_path, *flags) == 0
    cell = pd.read_csv(folder / "table.csv", float_precision="round_trip")["c"][7].tobytes()
    assert cell in (tmp_path / "model.qep").read_bytes()
    assert cell not in (folder / "run/model.qep").read_bytes()


def test_a_warning_is_said_once(folder, tmp_path, capsys):
    FRAME[:3].assign(a=[0.1, 12345.6, 0.2], b=[1, np.nan, 1]).to_csv(tmp_path / "t.csv")
    command = "impute", folder / "run/model.qep", tmp_path / "t.csv", "--draws", 1
    assert run(*command, "--out", tmp_path / "o.csv") == 0
    assert capsys.readouterr().err.count("pyro-qep: warning") == 1


def test_covariates_travel_with_the_model(tmp_path, capsys):
    FRAME.assign(batch=list("uv") * 30).to_csv(tmp_path / "t.csv")
    assert (
        run(
            "fit",
            tmp_path / "t.csv",
            "--out",
            tmp_path,
            "--covariate",
            "batch",
            *QUICK,
            "--max-iter",
            5,
        )
        == 0
    )
    FRAME.assign(batch="w").to_csv(tmp_path / "t.csv")
    assert run("transform", tmp_path / "model.qep", tmp_path / "t.csv") == 1
    assert "not seen in fit: 'w'" in capsys.readouterr().err


def test_train_and_predict(tmp_path):
    truth = np.where(POSITION > 0, "high", "low")
    FRAME.assign(kind=np.where(np.arange(60) < 50, truth, "")).to_csv(
        tmp_path / "t.csv", index=False
    )
    assert (
        run(
            "train",
            tmp_path / "t.csv",
            "--label",
            "kind",
            "--out",
            tmp_path,
            *QUICK,
            "--max-iter",
            30,
        )
        == 0
    )
    assert (
        run("predict", tmp_path / "classifier.qep", tmp_path / "t.csv", "--out", tmp_path / "p.csv")
        == 0
    )
    found = pd.read_csv(tmp_path / "p.csv")
    assert list(found) == ["kind", "prediction", "p_high", "p_low", "novelty"]
    assert (found["prediction"] == truth).mean() > 0.9


def test_validate(tmp_path, capsys):
    FRAME[:8].to_csv(tmp_path / "t.csv")
    assert (
        run(
            "validate", tmp_path / "t.csv", "--out", tmp_path, "--num-samples", 8, "--num-chains", 1
        )
        == 0
    )
    assert "CANNOT be trusted" in capsys.readouterr().out
    assert {"validation.csv", "validation.png", "nuts.nc"} <= set(os.listdir(tmp_path))


@pytest.mark.usefixtures("hurried")
def test_demo(tmp_path, monkeypatch):
    few = [part[:150] for part in datasets.load_digits(return_X_y=True, as_frame=True)]
    monkeypatch.setattr(datasets, "load_digits", lambda **_: few)
    assert run("demo", "--out", tmp_path, *QUICK, "--max-iter", 10) == 0
    assert pd.read_csv(tmp_path / "embedding.csv")["digit"].nunique() == 10


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (None, [], "no such file"),
        ("a,b\n1,inf\n2,3\n", [], "infinite"),
        ("a,b\nx,y\n", [], "no numeric"),
        ("a,b\n1,2\n2,3\n", ["--q", "3"], "--q"),
        ("a,b\n1,2\n2,3\n", ["--what"], "--what"),
        ("a,b\n1,2\n2,3\n", ["--encoding", "nope"], "nope"),
    ],
)
def test_errors_are_one_line(tmp_path, capsys, text, options, cause):
    if text:
        (tmp_path / "t.csv").write_text(text)
    assert run("fit", tmp_path / "t.csv", "--out", tmp_path / "run", *options) in (1, 2)
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not (tmp_path / "run").exists()


@pytest.mark.parametrize(("error", "code"), [(OSError, 1), (KeyError, 1), (KeyboardInterrupt, 130)])
def test_a_failed_report_keeps_the_earlier_run_and_the_model(
    folder, monkeypatch, capsys, error, code
):
    def fail(*_, **__):
        raise error

    before = {path: path.read_bytes() for path in (folder / "run").iterdir()}
    monkeypatch.setattr(Figure, "savefig", fail)
    assert (
        run("fit", folder / "table.csv", "--out", folder / "run", *QUICK, "--max-iter", 3) == code
    )
    (kept,) = set((folder / "run").iterdir()) - set(before)
    assert str(kept) in capsys.readouterr().err and QEPLVM.load(kept).n_iter_ == 3
    assert {path: path.read_bytes() for path in before} == before


def test_a_result_never_replaces_its_input(folder):
    assert run("impute", folder / "table.csv", "--out", folder / "table.csv") == 1


def test_ctrl_c_keeps_the_earlier_run_and_a_state_to_resume(folder, tmp_path, monkeypatch, capsys):
    (tmp_path / "model.qep").write_text("earlier")
    step, steps = Trainer.step, []

    def interrupted(self):
        steps.append(self.schedule.step)
        if len(steps) == 60:
            raise KeyboardInterrupt
        step(self)

    monkeypatch.setattr(Trainer, "step", interrupted)
    command = "fit", folder / "table.csv", "--out", tmp_path, *QUICK
    assert run(*command) == 130 and (tmp_path / "model.qep").read_text() == "earlier"
    state = capsys.readouterr().err.split("--checkpoint ")[1].strip()
    assert run(*command, "--checkpoint", state) == 0 and 0 < steps[60] <= steps[59]
    assert QEPLVM.load(tmp_path / "model.qep").n_iter_ > steps[59] and not os.path.exists(state)


def test_levels_views_and_time_travel_with_the_model(tmp_path, capsys):
    days = pd.date_range("2024-01-01", periods=40).astype(str)
    table = mixed(40).assign(day=days, ward=list("uv") * 20, stay=np.linspace(1, 2, 40))
    table.mask(np.eye(*table.shape, dtype=bool) & (np.arange(10) < 7)).to_csv(
        tmp_path / "t.csv", index=False
    )
    kinds = "answer=binary", "grade=low<mid<high", "site=categorical", "visits=counts"
    flags = [part for kind in kinds for part in ("--likelihood", kind)]
    flags += ["--time", "day", "--sequence", "ward", "--exposure", "stay", "--max-iter", 5]
    flags += ["--views", "lab=a:c", "--views", "chart=answer,grade,site,vis*"]
    assert run("fit", tmp_path / "t.csv", "--out", tmp_path, *QUICK, *flags) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["likelihood"]["grade"] == "ordinal" and list(summary["view_relevance"]) == [
        "lab",
        "chart",
    ]
    capsys.readouterr()
    assert run("impute", tmp_path / "model.qep", tmp_path / "t.csv") == 0
    filled = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert filled.notna().all(axis=None) and set(filled["grade"]) == {"low", "mid", "high"}


def test_auto_takes_text_columns_as_levels(tmp_path, capsys):
    mixed(40).to_csv(tmp_path / "t.csv", index=False)
    assert (
        run("impute", tmp_path / "t.csv", *QUICK[:-1], "--likelihood", "auto", "--max-iter", 3) == 0
    )
    assert "Taken as categorical: 'grade', 'site'" in capsys.readouterr().err


def test_a_model_reads_its_own_output_and_other_spellings(tmp_path):
    table = pd.DataFrame(curve(16, 2)[0], columns=["-b", "+c"])
    table.assign(ok=["yes", "Yes", "no", "no"] * 4).to_csv(tmp_path / "t.csv", index=False)
    table.assign(ok="NO")[:2].to_csv(tmp_path / "new.csv", index=False)
    path = {name: str(tmp_path / name) for name in ("t.csv", "new.csv", "out.csv", "m.qep")}
    known = table.assign(ok=["yes", "no"] * 8)
    quick(known, likelihood={"ok": "binary"}, max_iter=2, n_inducing=4).save(path["m.qep"])
    assert main(["impute", path["m.qep"], path["t.csv"], "--out", path["out.csv"]]) == 0
    assert set(pd.read_csv(path["out.csv"])["ok"]) == {"yes", "Yes", "no"}
    for name in ("out.csv", "new.csv"):
        assert main(["transform", path["m.qep"], path[name]]) == 0
