"""How well NUTS mixes on a regression with q-exponential noise, by its resolution."""

from functools import partial

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC, NUTS
from pyro.ops.stats import effective_sample_size

from pyro_qep import QExponential

X = torch.linspace(-1, 1, 100)
LAWS = {
    "Laplace": lambda loc: dist.Laplace(loc, 0.35),
    "resolution 0.05": lambda loc: QExponential(loc, 0.5, 1.5, "unit").with_resolution(0.05),
    "resolution 0.01": lambda loc: QExponential(loc, 0.5, 1.5, "unit").with_resolution(0.01),
}


def model(law, y):
    a = pyro.sample("a", dist.Normal(0.0, 2.0))
    with pyro.plate("rows", len(X)):
        pyro.sample("y", law(a + 2 * X), obs=y)


for seed in range(3):
    pyro.set_rng_seed(seed)
    y = QExponential(1 + 2 * X, 0.5, 1.5, "unit").sample()
    for name, law in LAWS.items():
        mcmc = MCMC(NUTS(partial(model, law, y)), 300, 100, disable_progbar=True)
        mcmc.run()
        print(seed, name, int(effective_sample_size(mcmc.get_samples()["a"][None])))
