"""One of two real processes on loopback: ``worker.py FOLDER RANK TASK``."""

import os
import sys
from pathlib import Path

import numpy as np
import torch.distributed
from helpers import curve, quick

from pyro_qep.inference.train.loop import Trainer

TABLE = curve(101)[0]
OPTIONS = {"dtype": "float64", "max_iter": 90, "tol": 0}
CASES = [
    {"max_iter": 50},
    {"n_inducing": 2, "max_iter": 30},  # The table is then wide enough to be narrowed.
    {"batch_size": 40, "coupling": "cell", "max_iter": 30},
    {"batch_size": 60, "encoder": True, "max_iter": 20},
    {"noise": "full", "max_iter": 50},
    {"views": {"a": [0, 1, 2], "b": [3, 4, 5]}, "hidden": (2,), "max_iter": 30},
]
HOLED = TABLE.copy()  # The second worker has no gaps, and the first view too few for a mask.
HOLED[3, 0] = HOLED[:30:2, 4] = np.nan
FITS = [(TABLE, case) for case in CASES] + [(HOLED, CASES[-1] | {"hidden": ()})]

if __name__ == "__main__":
    folder, rank, task = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    torch.distributed.init_process_group(
        "gloo", (folder / "meet").as_uri(), rank=rank, world_size=2
    )
    if task == "die":
        step = Trainer.step
        Trainer.step = lambda self: os._exit(9) if rank and self.schedule.step == 80 else step(self)
        quick(TABLE, distributed=True, checkpoint=folder / "state", checkpoint_every=20, **OPTIONS)
    found = [quick(table, distributed=True, **OPTIONS | case).embedding_ for table, case in FITS]
    np.save(folder / f"{rank}.npy", found)
    torch.distributed.destroy_process_group()
