"""A small variational autoencoder in Pyro, as the studies' neural baseline."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, TraceMeanField_ELBO
from torch import nn


def _network(inputs: int, width: int, outputs: int) -> nn.Module:
    layers = nn.Linear(inputs, width), nn.Linear(width, width), nn.Linear(width, outputs)
    return nn.Sequential(layers[0], nn.SiLU(), layers[1], nn.SiLU(), layers[2])


class VAE(nn.Module):
    """Two hidden layers each way, and Gaussian noise with a learned variance."""

    def __init__(self, n_columns: int, n_axes: int, width: int) -> None:
        super().__init__()
        self.n_axes, self.log_noise = n_axes, nn.Parameter(torch.tensor(-1.0))
        self.encoder = _network(n_columns, width, 2 * n_axes)
        self.decoder = _network(n_axes, width, n_columns)

    def model(self, rows: torch.Tensor) -> None:
        pyro.module("vae", self)
        with pyro.plate("rows", len(rows)):
            x = pyro.sample("x", dist.Normal(torch.zeros(self.n_axes), 1).to_event(1))
            noise = dist.Normal(self.decoder(x), self.log_noise.exp())
            pyro.sample("y", noise.to_event(1), obs=rows)

    def guide(self, rows: torch.Tensor) -> None:
        loc, log_scale = self.encoder(rows).chunk(2, -1)
        with pyro.plate("rows", len(rows)):
            pyro.sample("x", dist.Normal(loc, (log_scale - 2).exp()).to_event(1))


def embed(table: np.ndarray, n_axes: int, seed: int, width: int, steps: int = 3000) -> np.ndarray:
    """Train on batches of 128 standardised rows, and return each row's posterior mean."""
    torch.manual_seed(seed)
    rows = torch.tensor(table - table.mean(0), dtype=torch.float32)
    rows /= rows.std()
    vae = VAE(rows.size(1), n_axes, width)
    optimiser = pyro.optim.ClippedAdam({"lr": 3e-3, "lrd": 0.1 ** (1 / steps), "clip_norm": 1e3})
    with pyro.get_param_store().scope():
        svi = SVI(vae.model, vae.guide, optimiser, TraceMeanField_ELBO())
        for _ in range(steps):
            svi.step(rows[torch.randint(len(rows), (128,))])
    return vae.encoder(rows)[:, :n_axes].detach().numpy()
