"""Q-EP regression, as a layer with observed inputs: q = 1 against q = 2."""

import numpy as np
import pyro
import torch
from common import Results, parser, rms
from pyro.infer import SVI, Trace_ELBO

from pyro_qep import kernels
from pyro_qep.parts import Layer, RowNoise, Rows, SparseMapping, announce

SIGNALS = {
    "jumps": lambda t: 1.5 * (t > 0.25) - 2.5 * (t > 0.5) + 1.0 * (t > 0.8),
    "smooth": lambda t: (7 * t).sin() + 0.4 * (19 * t).cos(),
}


def regress(inputs: torch.Tensor, outputs: torch.Tensor, q: float, steps: int = 250) -> Layer:
    """Both are float64, [n, 1]."""
    mapping = SparseMapping(1, 1, kernel=kernels.Matern32(1, lengthscale=0.1), n_inducing=40)
    mapping.inducing.requires_grad_(False).copy_(torch.linspace(0, 1, 40)[:, None])
    layer = Layer(mapping, RowNoise(1, q))

    def model() -> None:
        announce("layer", layer)
        layer(inputs, Rows.of(outputs), outputs, pyro.plate("rows", len(inputs)))

    svi = SVI(model, lambda: None, pyro.optim.Adam({"lr": 0.05}), Trace_ELBO())
    for _ in range(steps):
        svi.step()
    return layer.eval()


@torch.no_grad()
def judge(layer: Layer, inputs, outputs, truth) -> dict[str, float]:
    """The mean's error, and the predictive law's density and central 95%, by 2,000 draws."""
    f, rows = layer.at(inputs, Rows.of(outputs))
    values = f.mean + f.variance.sqrt() * torch.randn(2000, *f.mean.shape)
    logs = layer.likelihood.log_density(values, rows).logsumexp(0) - np.log(2000)
    below = (layer.likelihood.sample(values, rows, None) < outputs).double().mean(0)
    return {
        "error": rms((f.mean - truth).numpy()),
        "log density": logs.mean().item(),
        "coverage": ((below - 0.5).abs() < 0.475).double().mean().item(),
    }


def main() -> None:
    arguments = parser(__doc__, seeds=10, data=False).parse_args()
    results = Results(arguments.out, "regression")
    for name, signal in SIGNALS.items():
        for seed in range(arguments.seeds):
            pyro.set_rng_seed(seed)
            inputs = torch.rand(700, 1, dtype=torch.float64)
            outputs = signal(inputs) + 0.15 * torch.randn_like(inputs)
            for q in (1, 2):
                layer = regress(inputs[:200], outputs[:200], q)
                found = judge(layer, inputs[200:], outputs[200:], signal(inputs[200:]))
                results.add({"signal": name, "q": str(q), "seed": seed} | found)
    results.summarise("signal", "q")


if __name__ == "__main__":
    main()
