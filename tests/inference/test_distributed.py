import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from helpers import quick
from inference.worker import FITS, OPTIONS, TABLE

TESTS = Path(__file__).parents[1]


def two_workers(folder, task):
    paths = os.pathsep.join([str(TESTS), str(TESTS.parent)])
    variables = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
    if sys.platform == "linux":
        variables["GLOO_SOCKET_IFNAME"] = "lo"
    command = [sys.executable, TESTS / "inference/worker.py", folder]
    workers = [
        subprocess.Popen([*command, rank, task], env=variables, stderr=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    try:
        return [(worker.communicate(timeout=240)[1], worker.returncode) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()


def test_two_processes_match_one(tmp_path):
    ends = two_workers(tmp_path, "fit")
    assert [code for _, code in ends] == [0, 0], ends
    alone = [quick(table, **OPTIONS | case).embedding_ for table, case in FITS]
    for rank in "01":
        np.testing.assert_allclose(np.load(tmp_path / f"{rank}.npy"), alone, atol=1e-4)


def test_a_dead_worker_leaves_an_error_and_a_checkpoint(tmp_path):
    (message, code), _ = two_workers(tmp_path, "die")
    assert code == 1 and "another worker has stopped" in message
    assert (tmp_path / "state").exists()
    resumed = quick(TABLE, checkpoint=tmp_path / "state", **OPTIONS)
    np.testing.assert_allclose(resumed.embedding_, quick(TABLE, **OPTIONS).embedding_, atol=1e-4)
