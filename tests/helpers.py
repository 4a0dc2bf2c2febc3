import warnings
from functools import cache

import numpy as np
import pandas as pd
import torch
from pyro.ops.stats import effective_sample_size

from pyro_qep import QEPLVM


def double(value):
    return torch.as_tensor(value, dtype=torch.float64)


def curve(n_rows=120, n_columns=6, noise=0.05, seed=0):
    """A noisy smooth curve, the clean one, and the position along it. The seed keeps the curve."""
    generator, shape = np.random.default_rng(seed), np.random.default_rng(99)
    position = generator.uniform(-1.5, 1.5, n_rows)
    clean = np.sin(
        position[:, None] * shape.uniform(0.6, 1.6, n_columns) + shape.normal(size=n_columns)
    )
    return clean + noise * generator.normal(size=clean.shape), clean, position


def mixed(n_rows, seed=0):
    """Three continuous columns of ``curve``, three of levels and one of counts."""
    (table, _, position), generator = curve(n_rows, 3, 0.1, seed), np.random.default_rng(seed + 1)
    first, second, third = position + 0.3 * generator.normal(size=(3, n_rows))
    return pd.DataFrame(table, columns=list("abc")).assign(
        answer=np.where(first > 0, "yes", "no"),
        grade=pd.cut(second, [-9, -0.5, 0.5, 9], labels=["low", "mid", "high"]),
        site=np.array(["west", "east", "north"], dtype=object)[np.digitize(third, [-0.5, 0.5])],
        visits=generator.poisson(2 * np.exp(position)),
    )


def quick(table, side=None, **options):
    options = {"n_components": 2, "n_inducing": 16, "max_iter": 200, "init": "pca"} | options
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        lvm = QEPLVM(**{"random_state": 0, "verbose": False} | options)
        return lvm.fit(table, **side or {})


@cache
def fitted(coupling="row"):
    """One shared fit of ``curve()``. Do not change it."""
    return quick(curve()[0], coupling=coupling, q=1.5, init="isomap")


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def assert_mean(chain, expected):
    """Within four Monte Carlo standard errors, for a chain that has mixed."""
    chain = double(chain).detach()
    size = min(float(effective_sample_size(chain[None])), len(chain))
    assert size > 25
    assert abs(chain.mean() - expected) < 4 * chain.std() / size**0.5
