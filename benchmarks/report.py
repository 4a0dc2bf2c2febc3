"""The page's size, its share of `pyro-qep fit`'s time, and how soon it answers a selection.

    python benchmarks/report.py --rows 2000
    python benchmarks/report.py --rows 100000 --max-iter 50 --n-inducing 20 --init pca

Flags that are not its own go to the command. It needs chromium on PATH.
"""

import argparse
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from playwright.sync_api import sync_playwright

_QUIET = "--disable-background-networking --disable-component-update --disable-sync --no-first-run"
# Seconds from the click until the answer is painted, and until the points are too.
_PRESS = """async (k) => {
  const start = performance.now();
  const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const answered = painted();
  const drawn = new Promise((done) => plot.once("plotly_react", done)).then(painted);
  document.querySelectorAll("#legend button")[k].click();
  const ends = [answered, drawn].map((end) => end.then(() => (performance.now() - start) / 1000));
  return Promise.all(ends);
}"""


def table(n_rows: int, n_columns: int) -> pd.DataFrame:
    """Five clusters on a curved sheet of three dimensions, with a name and a label for each row."""
    generator = np.random.default_rng(0)
    cluster = generator.integers(5, size=n_rows)
    latent = 2 * generator.normal(size=(5, 3))[cluster] + generator.normal(size=(n_rows, 3))
    cells = np.sin(latent @ generator.normal(size=(3, n_columns)) / 3)
    cells += 0.1 * generator.normal(size=cells.shape)
    frame = pd.DataFrame(cells.round(4), [f"sample {i}" for i in range(n_rows)]).add_prefix("x")
    return frame.assign(cluster=np.array(list("abcde"))[cluster])


def fit(source: Path, out: Path, flags: list[str]) -> dict[str, float]:
    """CPU seconds of the whole command, imports included, and of the parts that the page adds."""
    from pyro_qep.cli import main
    from pyro_qep.jobs.factors import Factors
    from pyro_qep.jobs.map.layout import Chart
    from pyro_qep.reports import Report

    seconds: dict[str, float] = {}

    def timed(name: str, function: Callable[..., object]) -> Callable[..., object]:
        def call(*given: object, **named: object) -> object:
            start = time.process_time()
            found = function(*given, **named)
            seconds[name] = seconds.get(name, 0) + time.process_time() - start
            return found

        return call

    Report.to_html = timed("page", Report.to_html)
    Chart.spreads = timed("spreads on the map", Chart.spreads)
    Factors.__init__ = timed("factors", Factors.__init__)
    Factors.firmness.func = timed("firmness", Factors.firmness.func)
    assert main(["fit", str(source), "--out", str(out), "--quiet", *flags]) == 0
    return seconds


def browser_seconds() -> float:
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def selections(path: Path) -> None:
    """By the clock, and in the CPU time of all the browser's processes, which draw with no GPU."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=_QUIET.split(),
            chromium_sandbox=os.geteuid() != 0,
        )
        page = browser.new_page(offline=True)
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        page.locator("#plot").scroll_into_view_if_needed()
        print(page.locator("#holds").inner_text())
        for entry in (0, 1, 2, 1, 3):
            page.wait_for_timeout(1000)
            before = browser_seconds()
            answered, drawn = page.evaluate(_PRESS, entry)
            spent = browser_seconds() - before
            print(f"answered in {answered:.2f} s, drawn in {drawn:.2f} s; {spent:.2f} CPU s in all")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--width", type=int, default=50)
    parser.add_argument("--out", type=Path, help="keep the results in this folder")
    arguments, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "table.csv")
        out = (arguments.out or Path(scratch)).absolute()
        table(arguments.rows, arguments.width).to_csv(source)
        start = time.process_time()
        parts = fit(source, out, flags)
        whole = time.process_time() - start
        print(f"command: {whole:.1f} CPU s")
        for name, seconds in parts.items():
            print(f"  {name}: {seconds:.2f} s, {seconds / whole:.1%}")
        print(f"size: {(out / 'report.html').stat().st_size / 1e6:.1f} MB")
        selections(out / "report.html")


if __name__ == "__main__":
    main()
