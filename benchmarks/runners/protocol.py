"""What every runner does: read one job, and write snapshots of its fit as time passes.

A snapshot holds the guide of X, the inducing inputs, the RBF kernel and the noise variance.
"""

import sys
import time

import numpy as np

FIELDS = ("mean", "std", "inducing", "lengthscale", "variance", "noise")


class Job:
    def __init__(self) -> None:
        self.output = sys.argv[2]
        with np.load(sys.argv[1]) as given:
            self.Y, self.limit = given["Y"], float(given["limit"])
            self.n_axes, self.n_inducing, self.seed = map(int, given["settings"])
        self.snapshots: list[tuple] = []
        self.restart()

    def restart(self) -> None:
        self.start = time.perf_counter()

    def record(self, *parts: object, seconds: float | None = None) -> bool:
        """Keep a snapshot, and say whether the time is up."""
        seconds = time.perf_counter() - self.start if seconds is None else seconds
        arrays = (p.detach().numpy() if hasattr(p, "detach") else p for p in parts)
        self.snapshots.append((seconds, *(np.array(array, dtype=float) for array in arrays)))
        return seconds > self.limit

    def principal_components(self) -> np.ndarray:
        left = np.linalg.svd(self.Y, full_matrices=False)[0]
        return left[:, : self.n_axes] * len(left) ** 0.5

    def finish(self) -> None:
        columns = dict(zip(("seconds", *FIELDS), zip(*self.snapshots, strict=True), strict=True))
        with open("/proc/self/status") as status:  # getrusage would count the parent's peak.
            peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        np.savez(self.output, peak_mb=peak / 1024, **columns)
