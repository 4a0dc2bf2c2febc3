"""A job imports only what it needs. ``benchmarks/start_up.py`` has the seconds and the memory."""

import subprocess
import sys

import pandas as pd
import pytest
from helpers import curve

# In the order in which jobs come to need them. The last ones are for none of these jobs.
LIBRARIES = ["numpy", "pandas", "torch", "sklearn", "matplotlib", "seaborn", "plotly"]
LIBRARIES += ["arviz", "xarray", "anndata", "openpyxl", "sympy", "torch._dynamo"]
QUICK = "--max-iter 3 --n-inducing 4 --n-components 2"


def command(line):
    return f"from pyro_qep.cli import main; main({line.split()})"


@pytest.mark.parametrize(
    ("code", "says", "needs"),
    [
        (command("fit --help"), "--n-components", []),
        (command("fit t.csv --out run --q 7"), "must be 'learn'", []),
        (command("fit absent.csv --out run"), "no such file", LIBRARIES[:2]),
        (command("impute absent.csv"), "no such file", LIBRARIES[:2]),
        (command("detect absent.csv t.csv --out run"), "no such file", LIBRARIES[:2]),
        (command(f"impute t.csv {QUICK}"), "Filled", LIBRARIES[:4]),
        (command(f"detect t.csv t.csv --out run {QUICK}"), "Wrote", LIBRARIES[:6]),
        (command(f"fit t.csv --out run {QUICK}"), "Wrote", LIBRARIES[:7]),
        ("import pyro_qep; print(pyro_qep.__all__)", "QEPLVM", []),
        ("from pyro_qep import QExponential; print('ok')", "ok", ["numpy", "torch"]),
        ("from pyro_qep import QEPLVMModel; print('ok')", "ok", LIBRARIES[:3]),
        ("from pyro_qep import smooth; print(smooth([1, 3, 2, 9, 8]))", "mean", LIBRARIES[:2]),
    ],
)
def test_a_job_imports_only_what_it_needs(tmp_path, code, says, needs):
    pd.DataFrame(curve(40, 3)[0], columns=list("abc")).to_csv(tmp_path / "t.csv", index=False)
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    *said, loaded = (done.stderr + done.stdout).splitlines()
    assert says in "".join(said)
    assert [name for name in LIBRARIES if name in loaded.split()] == needs
