"""How often a 90% interval for a location covers it, by the resolution of a q = 1 likelihood.

Each sample has 100 values. The location and the scale are integrated on a grid.
"""

import numpy as np
import pyro.distributions as dist
import torch

from pyro_qep import QExponential

SHAPE = 200, 100  # samples, and values in each
LOC = torch.linspace(-0.6, 0.6, 60)[:, None, None]
SCALE = torch.logspace(-0.4, 0.6, 14)[:, None]
PLAIN = QExponential(LOC, SCALE, 1.0, "unit")
LAWS = {
    "default": PLAIN.with_resolution(),
    "the noise": PLAIN.with_resolution(SCALE),
    "a tenth of it": PLAIN.with_resolution(SCALE / 10),
    "Student-t(4)": dist.StudentT(4.0, LOC, SCALE),
}

generator = np.random.default_rng(1)
noises = {
    "normal": generator.normal(size=SHAPE),
    "Student-t(3)": generator.standard_t(3, SHAPE),
    "Laplace": generator.laplace(size=SHAPE),
    "a tenth six times as wide": generator.normal(0, np.where(generator.random(SHAPE) < 0.1, 6, 1)),
}
for noise, samples in noises.items():
    for name, law in LAWS.items():
        logs = [law.log_prob(y).sum(-1).logsumexp(-1) for y in torch.tensor(samples).float()]
        below = torch.stack(logs).softmax(-1)[:, : len(LOC) // 2].sum(-1)
        print(f"{noise}, {name}: {((below - 0.5).abs() < 0.45).double().mean():.0%}")
