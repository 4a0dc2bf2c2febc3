"""The table of options in ``docs/options.md``: each pair works, or is refused by name."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from helpers import curve, quick

from pyro_qep import QEPLVM

TABLE, _, POSITION = curve(24)
TABLE[:, 4], TABLE[:, 5] = TABLE[:, 4] > np.median(TABLE[:, 4]), np.arange(24) % 5
TABLE = np.c_[TABLE, np.full(24, 2.0)]  # A constant column must go with everything.
BELOW = -1 * ((np.median(TABLE[:, 1]) > TABLE) & (np.arange(7) == 1))
FEATURES = {  # The word that a refusal must hold, options, and side information.
    "gaps": ("missing", {}, {}),
    "batch_size": ("batch_size", {"batch_size": 12}, {}),
    "encoder": ("encoder", {"encoder": True}, {}),
    "cell": ("cell", {"coupling": "cell"}, {}),
    "joint": ("joint", {"coupling": "joint", "q": 1.5}, {}),
    "full noise": ("noise", {"noise": "full"}, {}),
    "mixture": ("mixture", {"latent_prior": "mixture"}, {}),
    "prior_mean": ("prior", {}, {"prior_mean": POSITION}),
    "covariates": ("covariates", {"covariate_effect": "kernel"}, {"covariates": np.arange(24) % 2}),
    "hidden": ("hidden", {"hidden": (2,)}, {}),
    "time": ("time", {}, {"time": POSITION, "sequence": np.arange(24) % 3}),
    "jumps": ("time", {"dynamics": "jumps"}, {"time": POSITION, "sequence": np.arange(24) % 3}),
    "likelihood": ("likelihood", {"likelihood": {4: "binary", 5: "counts"}}, {}),
    "censored": ("censored", {"scoring": "elbo"}, {"censored": BELOW}),
    "views": ("views", {"views": {"a": [0, 2, 4], "b": [1, 3, 5, 6]}}, {}),
}


def documented():
    text = (Path(__file__).parents[2] / "docs/options.md").read_text()
    lines = re.findall(r"^\| (?:`([\w ]+)`.*?) \| (.*) \|$", text.split("## Pairs")[1], re.M)
    assert set(FEATURES) <= {name for name, _ in lines}
    return {
        frozenset((name, other)) for name, rest in lines for other in re.findall("`(.*?)`", rest)
    }


def tried(pair):
    """Censoring only trains again on a filled table, so few options can meet it."""
    if "censored" in pair:
        return bool({"joint", "gaps", "time", "encoder"} & set(pair))
    return pair != ("cell", "joint")


@pytest.mark.usefixtures("hurried")
@pytest.mark.parametrize("names", list(filter(tried, combinations(FEATURES, 2))), ids="+".join)
def test_a_pair_works_or_is_refused_by_name(names, tmp_path):
    (first, options, side), (second, more, further) = (FEATURES[name] for name in names)
    options, side = options | more | {"n_inducing": 5, "max_iter": 3}, side | further
    holes = np.arange(TABLE.size).reshape(TABLE.shape) % 11 == 0
    holes &= side.get("censored", 0) == 0
    table = np.where(holes & ("gaps" in names), np.nan, TABLE)
    if frozenset(names) in documented():
        with pytest.raises(ValueError, match=f"(?=.*{first})(?=.*{second})"):
            quick(table, side, **options)
        return
    lvm = quick(table, side, **options)
    lvm.save(tmp_path / "model.qep")
    loaded, few = QEPLVM.load(tmp_path / "model.qep"), {n: part[:3] for n, part in side.items()}
    np.testing.assert_allclose(loaded.transform(table, **side), lvm.embedding_, atol=0.05)
    np.testing.assert_allclose(loaded.map(table, **side), lvm.map_, atol=0.05 * np.ptp(lvm.map_))
    draws = loaded.to_arviz(table, num_samples=2, **side).posterior_predictive["Y"]
    found = loaded.score(table[:3], **few), loaded.impute(table[:3], **few), loaded.sample(2), draws
    assert all(np.isfinite(part).all() for part in found)
