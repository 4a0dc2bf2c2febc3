"""NUTS and AutoNormal against quadrature, on a q = 1 prior with a sampled scale and one datum."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal

from pyro_qep import QExponential


def model() -> None:
    scale = pyro.sample("scale", dist.LogNormal(0.0, 0.5))
    u = pyro.sample("u", QExponential(0.0, scale, 1.0))
    pyro.sample("y", dist.Normal(u, 1.0), obs=torch.tensor(2.0))


def show(name: str, u: np.ndarray, weights: np.ndarray | None = None) -> None:
    mean = np.average(u, weights=weights)
    print(f"{name}: mean {mean:.3f}, sd {np.average((u - mean) ** 2, weights=weights) ** 0.5:.3f}")


def main() -> None:
    z, t = np.meshgrid(np.linspace(-6, 6, 2000), np.linspace(-6, 6, 400))
    u = np.exp(t / 2) * z * np.abs(z)
    show("quadrature", u, np.exp(-(z**2 + t**2 + (u - 2) ** 2) / 2))
    for seed in range(3):
        pyro.set_rng_seed(seed)
        pyro.clear_param_store()
        chain = MCMC(NUTS(model), 1500, 200, disable_progbar=True)
        chain.run()
        show(f"NUTS, seed {seed}", chain.get_samples()["u"].numpy())
        guide, loss = AutoNormal(model), Trace_ELBO(64, 0, vectorize_particles=True)
        svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.05, "lrd": 0.996}), loss)
        for _ in range(800):
            svi.step()
        draws = Predictive(model, guide=guide, num_samples=20_000, parallel=True)()
        show(f"AutoNormal, seed {seed}", draws["u"].numpy())


if __name__ == "__main__":
    main()
