"""One fit through the public names alone, so that any checkout can run it. It prints JSON."""

import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from pyro_qep import QEPLVM

warnings.simplefilter("ignore")
table, held_out = np.load(sys.argv[1]), int(sys.argv[2])
QEPLVM(max_iter=2, verbose=False).fit(table[:40])  # The first fit imports more.
start = time.perf_counter()
lvm = QEPLVM(verbose=False, **json.loads(sys.argv[3])).fit(table[:-held_out])
seconds = time.perf_counter() - start
peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
last = lvm.elbo_history_[-max(lvm.n_iter_ // 50, 4) :]
found = {"seconds": seconds, "peak MB": peak, "steps": lvm.n_iter_, "axes": lvm.n_active_dims_}
print(json.dumps(found | {"bound": last.mean(), "held out": lvm.score(table[-held_out:])}))
