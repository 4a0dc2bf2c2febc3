"""Each job once, from an installed package, in an empty folder. ``make test-install`` runs it.

It needs nothing but the package. An extra that is installed must work, and one that is not must be
named in the error.
"""

import io
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_wine

import pyro_qep
from pyro_qep import QEPLVM, QExponential, plots, report, smooth
from pyro_qep.cli import main

QUICK = "--n-components 3 --n-inducing 8 --max-iter 40 --quiet"
TABLE, CULTIVAR = load_wine(return_X_y=True, as_frame=True)
HOLED = TABLE.mask(np.arange(TABLE.size).reshape(TABLE.shape) % 29 == 0)


def command(line, *written, error=""):
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as said:
        status = main(line.split())
    assert status == bool(error) and error in said.getvalue(), said.getvalue()
    assert all(Path(path).stat().st_size for path in written)
    print("ok: pyro-qep", line)


def commands():
    TABLE.assign(cultivar=CULTIVAR).to_csv("wine.csv", index=False)
    HOLED.to_csv("holed.csv", index=False)
    TABLE.iloc[::12, :3].to_csv("small.csv", index=False)
    subprocess.run(["pyro-qep", "demo", "--quiet"], check=True)  # The others share one start-up.
    assert Path("demo/report.html").stat().st_size
    command(f"fit wine.csv --label cultivar --out run {QUICK}", "run/report.png", "run/factors.csv")
    page = Path("run/report.html").read_text("utf-8")
    for part in ("page.js", "page.css"):
        assert (Path(pyro_qep.__file__).parent / "reports" / part).read_text("utf-8")[:200] in page
    command("report run/model.qep wine.csv --out figures --format pdf", "figures/report.pdf")
    command("transform run/model.qep holed.csv --out placed.csv", "placed.csv")
    command(f"impute holed.csv --draws 2 --out filled.csv {QUICK}", "filled_draws.png")
    assert pd.read_csv("filled.csv").notna().all(axis=None)
    command(f"detect wine.csv holed.csv --drop cultivar --out odd {QUICK}", "odd/alarms.csv")
    command(f"train wine.csv --label cultivar --out classes {QUICK}", "classes/classifier.qep")
    command("predict classes/classifier.qep holed.csv --out classes.csv", "classes.csv")
    few = "--n-components 1 --num-chains 2 --num-samples 10 --warmup-steps 10 --jobs 1 --quiet"
    command(f"validate small.csv {few}", "validation/nuts.nc", "validation/validation.png")


def extras():
    def to_h5ad(path):
        from anndata import AnnData

        AnnData(HOLED.set_axis(HOLED.index.astype(str))).write_h5ad(path)

    for name, write, package, extra in (
        ("holed.xlsx", lambda path: HOLED.to_excel(path, index=False), "openpyxl", "[tables]"),
        ("holed.parquet", HOLED.to_parquet, "pyarrow", "[tables]"),
        ("holed.h5ad", to_h5ad, "anndata", "[anndata]"),
    ):
        if find_spec(package):
            write(name)
            command(f"impute run/model.qep {name} --out un{name}", f"un{name}")
        else:
            Path(name).touch()
            command(f"impute {name}", error=extra)


def library():
    lvm = QEPLVM(random_state=0, verbose=False).fit(TABLE)
    assert 0 < lvm.dimension_ < 10 and lvm.map_.shape == (len(TABLE), 2)
    assert list(lvm.factors().loadings.index) == list(TABLE)
    lvm.save("wine.qep")
    np.testing.assert_allclose(QEPLVM.load("wine.qep").embedding_, lvm.embedding_)
    lvm.to_arviz(num_samples=20).to_netcdf("wine.nc")
    plots.latent(lvm, CULTIVAR).figure.savefig("latent.png")
    plots.factors(lvm.factors())
    report(lvm, TABLE, CULTIVAR).save("wine.html")
    steps = np.repeat([0.0, 2.0], 30) + np.random.default_rng(0).normal(0, 0.2, 60)
    assert smooth(steps).jump_proba.argmax() == 30
    gaussian, values = torch.distributions.Normal(0.0, 1.0), torch.tensor([-1.0, 0.5])
    torch.testing.assert_close(
        QExponential(0.0, 1.0, 2).log_prob(values), gaussian.log_prob(values)
    )
    assert all(getattr(pyro_qep, name) for name in dir(pyro_qep))
    print("ok: the library, on Python", sys.version.split()[0])


if __name__ == "__main__":
    assert Path(__file__).resolve().parents[2] / "pyro_qep" != Path(pyro_qep.__file__).parent
    commands()
    extras()
    library()
