"""Timing a fit in a process of its own, so that its peak memory is its own too."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from common import fit

from pyro_qep import QEPLVM


def megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def measure(table, seed: int, options: dict, side: dict | None = None) -> tuple[dict, QEPLVM]:
    """The added memory is the peak less what the libraries and the table held before the fit."""
    Path("/proc/self/clear_refs").write_text("5")  # Forget the peak of making the table.
    before, start = megabytes("VmRSS"), time.perf_counter()
    lvm = fit(table, seed, side, **options)
    found = {"seconds": time.perf_counter() - start, "steps": lvm.n_iter_}
    found |= {"peak MB": megabytes("VmHWM"), "added MB": megabytes("VmHWM") - before}
    return found | {"active axes": lvm.n_active_dims_}, lvm


def apart(task, *arguments) -> dict:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(task, *arguments).result()
