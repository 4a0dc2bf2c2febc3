"""Simulation-based calibration of the sampler on 4 rows by 2 columns, at q = 1.5.

Tables come from the public distributions, not from the sampler's own density. Each chain starts
at a draw from the prior, not at the truth. Ranks are uniform only if the kept draws are nearly
independent, so short or shallow chains fail the test.
"""

import argparse
from functools import partial

import numpy as np
import torch
from joblib import Parallel, delayed
from scipy.stats import chisquare

from pyro_qep import MultivariateQExponential
from pyro_qep.inference.jumps import jump
from pyro_qep.inference.nuts import run_chain
from pyro_qep.kernels import RBF
from pyro_qep.lvm.dense import HYPERPRIORS, DensePosterior

Q, ROWS, COLUMNS = 1.5, 4, 2
KEPT, THINNING, WARMUP, DEPTH = 9, 10, 100, 5
NAMES = *HYPERPRIORS, "distance"


def draw(size: int, count: int) -> torch.Tensor:
    return MultivariateQExponential(0.0, torch.eye(size).double(), Q, "unit").sample((count,))


def ranks(coupling: str, seed: int) -> list[int]:
    torch.manual_seed(seed)
    logs = torch.tensor([mean + std * torch.randn(()) for mean, std in HYPERPRIORS.values()])
    noise, variance, lengthscale = logs.double().exp()
    X = draw(ROWS, 1).T if coupling == "joint" else draw(1, ROWS)
    K, eye = RBF(1, variance, lengthscale)(X).detach(), torch.eye(ROWS).double()
    if coupling == "joint":
        Y = torch.linalg.cholesky(K + noise * eye) @ draw(ROWS * COLUMNS, 1).view(ROWS, COLUMNS)
    else:
        F = torch.linalg.cholesky(K + 1e-10 * eye) @ torch.randn(ROWS, COLUMNS).double()
        Y = F + noise.sqrt() * draw(COLUMNS, ROWS)
    truth = torch.cat([logs, (X[0] - X[1]).abs() / lengthscale])

    target = DensePosterior(Y, 1, Q, Q, coupling, RBF(1))
    start = torch.randn(sum(target.sizes)).double()
    states, _ = run_chain(
        target.log_density, partial(jump, target), start, KEPT * THINNING, WARMUP, 0.8, DEPTH
    )
    points = [target.point(state) for state in states[THINNING - 1 :: THINNING]]
    draws = torch.stack([torch.cat([p.logs, (p.scaled[0] - p.scaled[1]).abs()]) for p in points])
    return (draws < truth).sum(0).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=400)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--couplings", nargs="+", default=["joint", "row"])
    arguments = parser.parse_args()
    for coupling in arguments.couplings:
        jobs = (delayed(ranks)(coupling, seed) for seed in range(arguments.tables))
        for name, found in zip(NAMES, np.transpose(Parallel(arguments.jobs)(jobs)), strict=True):
            counts = np.bincount(found, minlength=KEPT + 1)
            print(
                f"{coupling}, {name}: ranks {counts}, p = {chisquare(counts).pvalue:.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
