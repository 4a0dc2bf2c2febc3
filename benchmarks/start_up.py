"""What each job pays to start: CPU seconds and peak memory of a fresh process, on a tiny table.

    python benchmarks/start_up.py
    python benchmarks/start_up.py --repeats 1 fit detect

The fits take five steps, so nearly all of the cost is imports. The last column names the heavy
libraries that were loaded. For another commit's figures, put its checkout on PYTHONPATH.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HEAVY = "pandas torch sklearn matplotlib seaborn plotly arviz xarray anndata torch._dynamo"
_QUICK = "--max-iter 5 --n-inducing 5 --n-components 2 --quiet"
_COMMANDS = {
    "--help": "--help",
    "--version": "--version",
    "bad argument": "fit table.csv --out run --q 7",
    "missing file": "fit absent.csv --out run",
    "bad table": "fit ragged.csv --out run",
    "fit": f"fit table.csv --out run {_QUICK}",
    "impute": f"impute table.csv {_QUICK}",
    "detect": f"detect table.csv table.csv --out alarms {_QUICK}",
}
JOBS = {
    name: f"from pyro_qep.cli import main; main({line.split()})" for name, line in _COMMANDS.items()
} | {
    "import pyro_qep": "import pyro_qep",
    "import pyro": "import pyro",
    "QExponential": "from pyro_qep import QExponential",
    "QEPLVMModel": "from pyro_qep import QEPLVMModel",
    "smooth": "from pyro_qep import smooth; smooth([1.0, 1.2, 0.9, 3.1, 2.9, 3.0])",
    "QEPLVM": "from pyro_qep import QEPLVM",
    "QEPLVM.fit": "import pandas as pd; from pyro_qep import QEPLVM; "
    "QEPLVM(2, max_iter=5, n_inducing=5).fit(pd.read_csv('table.csv'))",
}
_MEASURED = """import sys, time
try:
    {code}
finally:
    peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
    loaded = [name for name in {heavy} if name in sys.modules]
    print("\\n", time.process_time(), peak, *loaded)
"""


def measure(code: str, folder: str) -> tuple[float, float, str]:
    script = _MEASURED.format(code=code, heavy=HEAVY.split())
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, env=one_thread, capture_output=True, text=True
    )
    if "Traceback" in done.stderr:
        raise RuntimeError(done.stderr)
    seconds, peak, *loaded = done.stdout.splitlines()[-1].split()
    return float(seconds), float(peak), " ".join(loaded)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--repeats", type=int, default=3, help="the quickest run is printed")
    arguments = parser.parse_args()
    rows = [f"{i / 7:.3f},{i * i % 37 / 9:.3f},{'' if i == 3 else i % 11 / 4}" for i in range(60)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "table.csv").write_text("\n".join(["a,b,c", *rows]))
        Path(folder, "ragged.csv").write_text("\n".join(["a,b,c", *rows, "1,2,3,4,5"]))
        print(f"{'job':16} {'CPU s':>6} {'peak MB':>8}  loads")
        for name in arguments.jobs:
            runs = [measure(JOBS[name], folder) for _ in range(arguments.repeats)]
            seconds, peak, loaded = min(runs)
            print(f"{name:16} {seconds:6.2f} {peak:8.0f}  {loaded}")


if __name__ == "__main__":
    main()
