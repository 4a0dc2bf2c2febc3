"""Recovering a function with jumps, under a Q-EP prior and under its Gaussian twin.

All the values of a Q-EP share one radius, so q cannot favour jumps in one place over another.
Independent q-exponential increments can, and stand beside it.
"""

import matplotlib.pyplot as plt
import pyro
import pyro.distributions as dist
import torch
from common import Results, parser
from pyro.infer import MCMC, NUTS

from pyro_qep import QExponential, QExponentialProcess
from pyro_qep.kernels import Matern32

TIMES, NOISE = torch.linspace(0, 1, 60), 0.25


def process(q: float) -> torch.Tensor:
    return pyro.sample("shape", QExponentialProcess(Matern32(1, lengthscale=0.1), q)(TIMES))


def increments(q: float) -> torch.Tensor:
    steps = QExponential(0.0, 0.3, q, scaling="unit").expand(TIMES.shape).to_event(1)
    return pyro.sample("steps", steps).cumsum(-1)


def model(prior, q: float, observed: torch.Tensor) -> torch.Tensor:
    f = pyro.sample("size", dist.LogNormal(0.0, 0.5)) * prior(q)
    pyro.sample("y", dist.Normal(f, NOISE).to_event(1), obs=observed)
    return f


def posterior_mean(*arguments) -> torch.Tensor:
    chain = MCMC(NUTS(model, max_tree_depth=5), 100, 100, disable_progbar=True)
    chain.run(*arguments)
    draws = [{name: v[i] for name, v in chain.get_samples().items()} for i in range(100)]
    return torch.stack([pyro.condition(model, draw)(*arguments) for draw in draws]).mean(0).detach()


def main() -> None:
    arguments = parser(__doc__, seeds=3, data=False).parse_args()
    results = Results(arguments.out, "jumps")
    truth = 1.5 * (TIMES > 0.25) - 2.5 * (TIMES > 0.5) + 1.0 * (TIMES > 0.8)
    for seed in range(arguments.seeds):
        torch.manual_seed(seed)
        observed = truth + NOISE * torch.randn(len(TIMES))
        for prior, q in ((process, 1), (process, 2), (increments, 0.5), (increments, 2)):
            mean = posterior_mean(prior, q, observed)
            error = (mean - truth).square().mean().sqrt().item()
            results.add({"prior": prior.__name__, "q": str(q), "seed": seed, "RMS error": error})
            if seed == 0:
                plt.plot(TIMES, mean, label=f"{prior.__name__}, q = {q}")
    plt.plot(TIMES, truth, "k:", label="truth")
    plt.legend()
    plt.savefig(arguments.out / "jumps.png", dpi=90)
    results.summarise("prior", "q")


if __name__ == "__main__":
    main()
