"""NUTS on 20 rows by 5 columns drawn from the model at q = 1.5: mixing, time, and SVI's error."""

import argparse
import time

import torch
from pyro.infer import Predictive

from pyro_qep import QEPLVMModel, validate
from pyro_qep.kernels import RBF


def simulate(coupling: str, seed: int) -> torch.Tensor:
    """Two axes, lengthscale 1.5, kernel variance 1 and a typical noise variance of 0.1."""
    torch.manual_seed(seed)
    kernel = RBF(2, lengthscale=1.5)
    model = QEPLVMModel(20, 5, 2, q=1.5, coupling=coupling, kernel=kernel, n_inducing=100)
    return Predictive(model, num_samples=1)()["Y"].reshape(20, 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--couplings", nargs="+", default=["joint", "row"])
    arguments = parser.parse_args()
    for coupling in arguments.couplings:
        for seed in range(arguments.seeds):
            start = time.perf_counter()
            result = validate(
                simulate(coupling, seed),
                q=1.5,
                coupling=coupling,
                num_samples=arguments.samples,
                random_state=seed,
            )
            stats = result.nuts.sample_stats
            print(
                f"{coupling}, seed {seed}: {time.perf_counter() - start:.0f} s, "
                f"{float(stats['diverging'].mean()):.2%} divergent, "
                f"{float(stats['n_steps'].mean()):.0f} steps a draw\n{result}\n",
                flush=True,
            )


if __name__ == "__main__":
    main()
