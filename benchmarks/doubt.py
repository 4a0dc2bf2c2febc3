"""How often the 90% intervals of ``to_arviz`` cover the truth, on tables drawn from the model.

A table has 100 to 200 rows, 6 to 12 columns and one or two axes, with a lengthscale of 1.5, a
kernel variance of 1 and a q from 0.5 to 1.9. The fit is offered one axis more.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
import torch

from pyro_qep import QEPLVM, MultivariateQExponential, QExponential, kernels

NOISE = 0.2  # its standard deviation
LENGTHSCALE = 1.5


def measure(seed: int, coupling: str) -> dict[str, float]:
    generator = np.random.default_rng(seed)
    torch.manual_seed(seed)
    n_rows, n_columns, n_axes = generator.integers([100, 6, 1], [201, 13, 3]).tolist()
    q = generator.uniform(0.5, 1.9)
    gram = kernels.RBF(n_axes, lengthscale=LENGTHSCALE)(torch.randn(n_rows, n_axes).double())
    root = torch.linalg.cholesky(gram.detach() + 1e-8 * torch.eye(n_rows))
    f = root @ torch.randn(n_rows, n_columns).double()
    law = MultivariateQExponential(f, NOISE * torch.eye(n_columns), q, "unit")
    table = (law if coupling == "row" else QExponential(f, NOISE, q, "unit")).sample()
    options = {"coupling": coupling, "n_inducing": 25, "standardize": "global"}
    lvm = QEPLVM(n_axes + 1, random_state=seed, verbose=False, **options).fit(table)
    draws = lvm.to_arviz(num_samples=200, random_state=0).posterior.isel(chain=0, axis=0)
    unit = lvm.scale_[0] ** 2
    truths = {"q": q, "noise": NOISE**2 / unit, "variance": 1 / unit, "lengthscale": LENGTHSCALE}
    found = {"true q": q, "q_": lvm.q_}
    found["q from"], found["to"] = np.quantile(draws["q"], [0.05, 0.95])
    for name, truth in truths.items():
        found[f"{name} covered"] = 0.05 < float((draws[name] < truth).mean()) < 0.95
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=40)
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--coupling", default="row", choices=["row", "cell"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds = range(arguments.first, arguments.first + arguments.tables)
    frame = pd.DataFrame([measure(seed, arguments.coupling) for seed in seeds], seeds)
    print(frame.round(2).to_string(), frame.filter(like="covered").sum().to_string(), sep="\n")
