"""The processor time of ``smooth`` at full size; with --nuts, how the walk mixes under NUTS."""

import resource
import time

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from common import Results, parser, rms
from pyro.infer import MCMC, NUTS
from pyro.ops.stats import effective_sample_size

from pyro_qep import QExponential, QExponentialWalk, smooth


def timed(shape: tuple[int, ...], seed: int) -> dict:
    """Steps every 200 points, or squares of 32 pixels."""
    generator, width = np.random.default_rng(seed), 200 if len(shape) == 1 else 32
    levels = generator.normal(size=[size // width for size in shape])
    truth = np.kron(levels, np.ones([width] * len(shape)))
    start = time.process_time()
    found = smooth(truth + 0.25 * generator.normal(size=shape))
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": seconds, "peak GB": peak / 2**20, "error": rms(found.mean - truth)}


def mixing(noise: float, walk: bool, seed: int) -> dict:
    """Thirty points with two jumps, in the walk's coordinates or in its steps' radial ones."""
    pyro.set_rng_seed(seed)
    y = 1.5 * (torch.arange(30) >= 12) - 1.0 * (torch.arange(30) >= 22) + noise * torch.randn(30)
    steps = QExponential(0.0, 0.3, 0.5, "unit").expand([30]).to_event(1)

    def path(value: torch.Tensor) -> torch.Tensor:
        return value if walk else value.cumsum(-1)

    def model() -> None:
        f = path(pyro.sample("f", QExponentialWalk(0.3, 0.5, 30, "unit") if walk else steps))
        pyro.sample("y", dist.Normal(f, noise).to_event(1), obs=y)

    (chain := MCMC(NUTS(model, max_tree_depth=6), 100, 100, disable_progbar=True)).run()
    sizes = effective_sample_size(path(chain.get_samples()["f"])[None])
    found = {"least ESS": sizes.min().item(), "median ESS": sizes.median().item()}
    return found | {"divergences": len(chain.diagnostics()["divergences"]["chain 0"])}


def main() -> None:
    asked = parser(__doc__, seeds=1, data=False)
    asked.add_argument("--nuts", action="store_true")
    arguments = asked.parse_args()
    results = Results(arguments.out, "walk" if arguments.nuts else "smooth_time")
    torch.set_default_dtype(torch.float64)
    for seed in range(arguments.seeds):
        for noise in (0.5, 0.15) if arguments.nuts else ():
            for walk in (True, False):
                case = f"noise {noise}, {'walk' if walk else 'radial steps'}"
                results.add({"case": case, "seed": seed} | mixing(noise, walk, seed))
        for shape in () if arguments.nuts else ((10_000,), (100_000,), (256, 256)):
            results.add({"case": str(shape), "seed": seed} | timed(shape, seed))
    results.summarise("case")


if __name__ == "__main__":
    main()
