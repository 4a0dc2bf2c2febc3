import numpy as np
import pandas as pd
from helpers import curve

from pyro_qep import QEPOutlierDetector
from pyro_qep.cli import main

QUICK = "--n-components 2 --n-inducing 10 --max-iter 15 --quiet"
COLUMNS = ["a", "=b", "$c^$", "d", "e", "f"]


def test_detect_from_a_table_and_from_its_saved_detector(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    new = pd.DataFrame(curve(30, seed=1)[0], [f"$lot^$ {i}" for i in range(30)], COLUMNS)
    new.iloc[7, 1] += 2
    new.iloc[9, 2:] = np.nan
    new[COLUMNS[::-1]].to_csv("new.csv")
    pd.DataFrame(curve()[0], columns=COLUMNS).to_csv("train.csv", index=False)
    assert main(f"detect train.csv new.csv --out run {QUICK}".split()) == 0
    found = pd.read_csv("run/alarms.csv", index_col="name")
    assert found.loc["$lot^$ 7", ["row", "alarm", "column_1"]].tolist() == [8, 1, "'=b"]
    assert found["surprise_1"].iloc[7] > 4 and pd.isna(found["column_3"].iloc[9])
    saved = QEPOutlierDetector.load("run/detector.qep")
    np.testing.assert_allclose(found["p_value"], saved.p_values(new))

    again = "detect run/detector.qep new.csv --out again"
    assert main(f"{again} --false-alarm-rate 0.5".split()) == 0
    np.testing.assert_array_equal(pd.read_csv("again/alarms.csv")["alarm"], found["p_value"] <= 0.5)
    written = {path.name for path in (tmp_path / "again").iterdir()}
    assert written == {"alarms.csv", "control_chart.png", "blame.png"}
    assert main(f"{again} --max-iter 5".split()) == 1
    assert "--max-iter cannot go with a saved detector" in capsys.readouterr().err

    new.loc["fault"] = [999, 50, 60, 70, 80, 90]
    new.to_csv("new.csv")
    assert main(again.split()) == 0
    assert pd.read_csv("again/alarms.csv", index_col="name")["alarm"]["fault"] == 1
