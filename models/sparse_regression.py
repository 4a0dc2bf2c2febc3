"""Regression with q-exponential priors on sparse coefficients, beside its Gaussian twin."""

import pyro
import pyro.distributions as dist
import torch
from common import Results, parser
from pyro.infer import MCMC, NUTS

from pyro_qep import QExponential


def model(inputs: torch.Tensor, outputs: torch.Tensor, q: float) -> None:
    scale = pyro.sample("scale", dist.LogNormal(-1.0, 1.0))
    with pyro.plate("coefficients", inputs.size(1)):
        weights = scale * pyro.sample("unit", QExponential(0.0, 1.0, q, scaling="unit"))
    with pyro.plate("rows", len(inputs)):
        pyro.sample("y", dist.Normal(inputs @ weights, 1.0), obs=outputs)


def main() -> None:
    arguments = parser(__doc__, seeds=3, data=False).parse_args()
    results = Results(arguments.out, "sparse_regression")
    for seed in range(arguments.seeds):
        torch.manual_seed(seed)
        truth = torch.cat([torch.tensor([2.0, -1.5, 1.0]), torch.zeros(37)])
        inputs = torch.randn(30, 40)
        outputs = inputs @ truth + torch.randn(30)
        for q in (0.5, 1, 2):
            chain = MCMC(NUTS(model, max_tree_depth=4), 150, 100, disable_progbar=True)
            chain.run(inputs, outputs, q)
            draws = chain.get_samples()
            error = (draws["scale"][:, None] * draws["unit"]).mean(0) - truth
            results.add(
                {"q": str(q), "seed": seed, "RMS error": error.square().mean().sqrt().item()}
            )
    results.summarise("q")


if __name__ == "__main__":
    main()
