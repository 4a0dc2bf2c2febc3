"""Readings in near-tied pairs, and a few gaps in a long sequence. Times are CPU times."""

import resource
import time

import numpy as np

from pyro_qep import QEPLVM

generator = np.random.default_rng(0)


def wave(days):
    clean = np.sin(days[:, None] / 8 + np.arange(6))
    return clean + 0.1 * generator.normal(size=clean.shape), clean


for apart in (0, 1 / 86400):
    days = (2 * np.arange(100)[:, None] + [0, apart]).ravel()
    table, clean = wave(days)
    table[hidden := np.arange(200) // 2 % 10 == 5] = np.nan
    lvm = QEPLVM(random_state=0, verbose=False).fit(table, time=days)
    error = np.sqrt(np.mean((lvm.impute(table, time=days) - clean)[hidden] ** 2))
    print(f"pairs {apart * 86400:.0f} s apart: error {error:.3f}")

table, clean = wave(days := np.arange(60_000.0))
table[hidden := slice(30_000, 30_005)] = np.nan
start, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
error = np.sqrt(np.mean((lvm.impute(table, time=days) - clean)[hidden] ** 2))
more = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) / 1024
print(
    f"5 of 60,000 rows: error {error:.3f}, {time.process_time() - start:.1f} s, {more:.0f} MB more"
)
