"""Simulation-based calibration of the sampler on 4 rows by 2 columns, at q = 1.5.

Tables come from the public distributions, not from the sampler's own density. Each chain starts
at a draw from the prior, not at the truth. Ranks are uniform only if the kept draws are nearly
independent, so short or shallow chains fail the test.
"""

import argparse

import numpy as np
import torch
from joblib import Parallel, delayed
from scipy.stats import chisquare

from pyro_qep import MultivariateQExponential
from pyro_qep.inference.exact import HYPERPRIORS, POSTERIORS, sample
from pyro_qep.kernels import RBF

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
    truth = [noise, variance, lengthscale, (X[0, 0] - X[1, 0]).abs() / lengthscale]

    target, generator = POSTERIORS[coupling](Y, 1, Q, Q, RBF(1)), np.random.default_rng(seed)
    start = generator.normal(size=target.n_normal + target.n_extra)
    draws, _ = sample(target, start, generator, KEPT * THINNING, WARMUP, 0.8, DEPTH)
    kept = [
        np.hstack([*(found[name] for name in HYPERPRIORS), np.ptp(found["X"][:2])])
        for found in draws[THINNING - 1 :: THINNING]
    ]
    return (np.array(kept) < np.array(truth)).sum(0).tolist()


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
