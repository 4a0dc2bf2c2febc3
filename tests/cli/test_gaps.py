import numpy as np
import pandas as pd
import pytest
from helpers import curve

from pyro_qep.cli import main

QUICK = "--n-components 1 --n-inducing 5 --max-iter 4 --init pca --scoring elbo --quiet"


def run(command, folder, flags):
    return main([command, str(folder / "t.csv"), *flags.split(), *QUICK.split()])


@pytest.fixture
def folder(tmp_path):
    table = pd.DataFrame(np.exp(curve(30, 3)[0]).round(3), columns=["lead", "zinc", "share"])
    table = table.astype(object).assign(label=["a", "b"] * 15)
    table.loc[[3, 9], "lead"], table.loc[5, "zinc"], table.loc[7, "share"] = "<0.2", "> 4", ""
    table.to_csv(tmp_path / "t.csv", index=False)
    return tmp_path


def test_censored_cells_are_read_and_drawn_within_their_limits(folder):
    assert run("impute", folder, f"--out {folder}/full.csv --draws 2 --bounds share=1.5:1.6") == 0
    for name in ("full", "full_1", "full_2"):
        found = pd.read_csv(folder / f"{name}.csv")
        assert found["lead"][[3, 9]].between(0, 0.2, "neither").all() and found["zinc"][5] > 4
        assert 1.5 <= found["share"][7] <= 1.6
    assert (folder / "full_draws.png").exists()


@pytest.mark.parametrize(
    ("command", "flags", "cause"),
    [
        ("impute", "--draws 2", "needs --out"),
        ("impute", "--bounds share=3", "LOW:HIGH"),
        ("train", "--out {}/run", "'<0.2'"),
    ],
)
def test_what_cannot_be_done_is_named(folder, capsys, command, flags, cause):
    assert run(command, folder, flags.format(folder)) == 1 and cause in capsys.readouterr().err
