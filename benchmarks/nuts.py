"""NUTS on 20 rows by 5 columns drawn from the model at q = 1.5: mixing, time, and SVI's error.

The chains run one after another, and times are CPU seconds. To time another version of the
package side by side, put it on ``PYTHONPATH``.
"""

import argparse
import time
from unittest.mock import patch

import torch
from pyro.infer import Predictive

from pyro_qep import QEPLVMModel, validate
from pyro_qep.diagnostics.sampler import Sampler
from pyro_qep.kernels import RBF


def simulate(coupling: str, seed: int) -> torch.Tensor:
    """Two axes, lengthscale 1.5, kernel variance 1 and a typical noise variance of 0.1."""
    torch.manual_seed(seed)
    kernel = RBF(2, lengthscale=1.5)
    model = QEPLVMModel(20, 5, 2, q=1.5, coupling=coupling, kernel=kernel, n_inducing=100)
    return Predictive(model, num_samples=1)()["Y"].reshape(20, 5)


def measure(coupling: str, seed: int, **settings: int) -> None:
    run, times = Sampler.run, [time.process_time()]

    def timed(*arguments: object) -> object:
        times.append(time.process_time())
        chains = run(*arguments)
        times.append(time.process_time())
        return chains

    with patch.object(Sampler, "run", timed):
        table = simulate(coupling, seed)
        result = validate(table, q=1.5, coupling=coupling, n_jobs=1, random_state=seed, **settings)
    stats, sampling = result.nuts.sample_stats, times[2] - times[1]
    print(
        f"{coupling}, seed {seed}: {time.process_time() - times[0]:.1f} s, of which SVI "
        f"{times[1] - times[0]:.1f} s and sampling {sampling:.1f} s; "
        f"{result.table['bulk ESS'].min() / sampling:.2f} effective samples a second, "
        f"{float(stats['diverging'].mean()):.2%} divergent, "
        f"{float(stats['n_steps'].mean()):.0f} steps a draw\n{result}\n",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--warmup", type=int)
    parser.add_argument("--depth", type=int, help="max_tree_depth, if not the default")
    parser.add_argument("--couplings", nargs="+", default=["joint", "row"])
    arguments = parser.parse_args()
    settings = {"num_samples": arguments.samples, "warmup_steps": arguments.warmup}
    if arguments.depth:
        settings["max_tree_depth"] = arguments.depth
    for seed in range(arguments.seeds):
        for coupling in arguments.couplings:
            measure(coupling, seed, **settings)


if __name__ == "__main__":
    main()
