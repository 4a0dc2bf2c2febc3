"""The paper's QEP-LVM with F explicit, from the public parts, beside its Gaussian twin.

vec(X) ~ q-ED(0, I), F is a Q-EP on X with D outputs, and vec(Y) ~ q-ED(vec F, sigma^2 I). For
q != 2 this is a different model from the joint coupling. The data are a noisy arc.
"""

import pyro
import torch
from common import Results, parser
from pyro import poutine
from pyro.infer import SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal, init_to_value
from scipy.stats import spearmanr

from pyro_qep import MultivariateQExponential, QExponentialProcess, QExponentialReparam
from pyro_qep.kernels import RBF


def matrix_law(loc: torch.Tensor, scale: torch.Tensor, q: float) -> MultivariateQExponential:
    return MultivariateQExponential(
        loc.flatten(), q=q, scaling="process", scale_diag=scale.expand(loc.numel())
    )


def fit(Y: torch.Tensor, q: float, steps: int = 1000) -> dict[str, torch.Tensor]:
    process = QExponentialProcess(RBF(1), q, jitter=1e-4)

    @poutine.reparam(config={"F": QExponentialReparam()})  # F's law moves with X.
    def model(Y: torch.Tensor) -> None:
        noise = pyro.param("log_noise", torch.tensor(-1.0)).exp()
        X = pyro.sample("X", matrix_law(torch.zeros(len(Y)), torch.tensor(1.0), q))
        F = pyro.sample("F", process(X, n_outputs=Y.size(1)))
        pyro.sample("Y", matrix_law(F, noise, q), obs=Y.flatten())

    first = torch.linalg.svd(Y - Y.mean(0), full_matrices=False).U[:, 0] * len(Y) ** 0.5
    start = init_to_value(values={"X": first, "F_base": 0.1 * torch.randn_like(Y)})
    with pyro.get_param_store().scope():
        guide = AutoNormal(model, init_loc_fn=start, init_scale=0.05)
        optimiser = pyro.optim.ClippedAdam({"lr": 0.04, "lrd": 0.1 ** (1 / steps)})
        svi = SVI(model, guide, optimiser, Trace_ELBO())
        for _ in range(steps):
            svi.step(Y)
        draws = Predictive(model, guide=guide, num_samples=100, return_sites=("X", "F"))(Y)
    return {name: value.mean(0) for name, value in draws.items()}


def main() -> None:
    arguments = parser(__doc__, seeds=3, data=False).parse_args()
    results = Results(arguments.out, "explicit_f")
    for seed in range(arguments.seeds):
        torch.manual_seed(seed)
        position = 3 * torch.rand(40)
        clean = torch.stack([position.cos(), position.sin()], 1) @ torch.randn(2, 6)
        clean = (clean - clean.mean(0)) / clean.std(0).mean()
        Y = clean + 0.2 * torch.randn_like(clean)
        for q in (1.5, 2):
            found = fit(Y, q)
            results.add(
                {"q": str(q), "seed": seed}
                | {"RMS error of F": (found["F"] - clean).square().mean().sqrt().item()}
                | {
                    "rank correlation of X": abs(
                        spearmanr(found["X"].flatten(), position).statistic
                    )
                }
            )
    results.summarise("q")


if __name__ == "__main__":
    main()
