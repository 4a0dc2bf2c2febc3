"""What richer guides gain: their spreads of distances between rows, over those of NUTS.

The table is a curve, 25 rows by 6, at q = 2. Pyro's autoguides fit the dense model that NUTS
samples, so they also carry the doubt about the kernel and the noise.
"""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from common import Results, parser
from manifolds import smooth
from pyro.infer import SVI, Trace_ELBO, autoguide

from pyro_qep import validate
from pyro_qep.diagnostics.symmetry import distances

GUIDES = {
    "independent, with the kernel and noise": autoguide.AutoNormal,
    "one covariance over everything": autoguide.AutoMultivariateNormal,
}
PRIOR = torch.tensor([[-2.3, 0, 0.5], [1, 1, 0.5]]).double()  # noise, variance, lengthscale


def dense(Y: torch.Tensor) -> None:
    noise, variance, lengthscale = pyro.sample("logs", dist.Normal(*PRIOR).to_event(1)).exp()
    X = pyro.sample("X", dist.Normal(Y.new_zeros(len(Y), 1), 1).to_event(2)) / lengthscale
    K = variance * (-((X - X.T) ** 2) / 2).exp() + noise * torch.eye(len(Y))
    with pyro.plate("columns", Y.size(1)):
        pyro.sample("Y", dist.MultivariateNormal(Y.new_zeros(len(Y)), K), obs=Y.T)


def spreads(kind, Y: torch.Tensor, start: np.ndarray, steps: int = 1500) -> np.ndarray:
    pyro.clear_param_store()
    first = autoguide.init_to_value(values={"X": torch.tensor(start), "logs": PRIOR[0]})
    guide = kind(dense, init_loc_fn=first)
    adam = pyro.optim.ClippedAdam({"lr": 0.02, "lrd": 0.1 ** (1 / steps)})
    svi = SVI(dense, guide, adam, Trace_ELBO())
    for _ in range(steps):
        svi.step(Y)
    with torch.no_grad():
        draws = [draw["X"] / draw["logs"][2].exp() for draw in (guide(Y) for _ in range(500))]
    return distances(torch.stack(draws).numpy()).std(0)


def main() -> None:
    arguments = parser(__doc__, seeds=2, data=False).parse_args()
    results = Results(arguments.out, "guides")
    for seed in range(arguments.seeds):
        pyro.set_rng_seed(seed)
        table = smooth(1, seed, 25, 6)[0]
        table = table / table.std(0).mean() + 0.2 * np.random.default_rng(seed).normal(size=(25, 6))
        result = validate(table, 1, q=2, num_samples=1000, n_jobs=1, random_state=seed)
        lvm, moments = result.lvm, result.moments.loc["distance"]
        Y = torch.tensor((table - lvm.center_) / lvm.scale_)
        found = {"QEPLVM's": moments["SVI spread"]}
        found |= {name: spreads(kind, Y, lvm.latent_mean_) for name, kind in GUIDES.items()}
        for name, spread in found.items():
            ratio = np.median(spread / moments["NUTS spread"])
            named = {"guide": name, "seed": seed, "spread ratio": ratio}
            results.add(named | {"R-hat": result.table["R-hat"].max()})
    results.summarise("guide")


if __name__ == "__main__":
    main()
