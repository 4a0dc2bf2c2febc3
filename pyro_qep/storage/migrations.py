"""Every migration. Each turns one version's contents into the next one's.

Nothing else knows a file's age. The pair's tensors are renamed as they load, by ``lvm.renaming``,
since users save those themselves too.
"""

import numpy as np
import torch

from ..files import Arrays, Header, Packed, PathLike, read_archive
from ..jobs.alarms import neighbours
from ..lvm import QEPLVMModel
from .fits import nested, under, unpack


def read(path: PathLike, kind: str) -> Packed:
    """A file's contents, as the present version has them."""
    header, arrays = read_archive(path, kind)
    version = header["version"]
    if kind == "checkpoint":
        return _checkpoint(header, arrays, version)
    if "models" not in header:
        return _fit(header, arrays, version)
    names = {"feature_names": header["feature_names"]} if "feature_names" in header else {}
    models = [
        _fit(one | names, under(f"{k}/", arrays), version) for k, one in enumerate(header["models"])
    ]
    if "params" in header:
        header["params"] = _options(header["params"], version)
    own = {name: part for name, part in arrays.items() if "/" not in name}
    if kind == "QEPOutlierDetector" and version < 4:
        own = _detector(own, models)
    return nested((header, own), models)


def _detector(arrays: Arrays, models: list[Packed]) -> Arrays:
    """Its own arrays; its models gain theirs. The same patches keep its scores and threshold.

    Each lay on one of a model's first 1,000 rows, and the wide one weighed as much as all those.
    """
    fold = arrays["fold"]
    usual = np.array([np.median(arrays["held_out"][fold == k]) for k in range(len(models))])
    for k, (header, own) in enumerate(models):
        fit = unpack((header, own), QEPLVMModel, {"device": "cpu"})
        latents = own["posterior"][:, :1000]
        copies = np.unique(arrays["keys"][fold != k], return_counts=True)[1][:1000]
        if len(fit.schema.columns.raw) == header["n_features"]:
            copies = np.ones(latents.shape[1], int)
        low = arrays["low"][k]
        state = {
            "cover.latents": latents,
            "cover.shifts": np.zeros((latents.shape[1], len(low))),
            "cover.near": neighbours(torch.tensor(latents[0] / fit.lengthscale)),
            "cover.shares": np.r_[copies / copies.sum(), 1],
            "cover.noise_share": 1.0,
            "cover.fewest": 1,
            "fold.constant": np.where(low == arrays["high"][k], low, np.nan),
            "fold.unused": np.isnan(low),
            "fold.novelty": len(fold) ** 0.5,
            "fold.usual": usual[k],
        }
        own |= {name: np.asarray(part) for name, part in state.items()}
    held_out = (arrays["held_out"] - usual[fold]).round(6)
    return {
        "threshold.scores": np.sort(held_out),
        "threshold.independent": np.array(np.inf),
        "folds.left_out": np.zeros(arrays["low"].shape[1], bool),
        "folds.held_out": held_out,
    }


def _checkpoint(header: Header, arrays: Arrays, version: int) -> Packed:
    if version < 2:  # Its shared parameters were in another order.
        arrays["moments"] = 0 * arrays["moments"]
        header["advice"] = ". It has format version 1, which used noise='shared' and "
        header["advice"] += "standardize='global'."
    if version < 4:  # A fit goes on with the rows and columns that it began with.
        header["stages"] = [] if header.get("older", True) else ["constants", "order"]
    return header, arrays


def _options(given: Header, version: int) -> Header:
    """With the options that the version lacked, at the values that its models have."""
    if version < 2:
        given = {"noise": "shared", "likelihood": "continuous", "hidden": [], "views": None} | given
        given = {"covariate_effect": "linear", "scoring": "auto", "latent_prior": "auto"} | given
    if version < 3:
        given = {"noise_axes": False, "dynamics": "smooth", "bounds": None} | given
    if version < 4 and (given["noise"], given["standardize"]) == ("shared", "global"):
        meant = {"scoring": "elbo", "latent_prior": "standard"}
        given |= {name: value for name, value in meant.items() if given[name] == "auto"}
    return given


def _fit(header: Header, arrays: Arrays, version: int) -> Packed:
    for migrate in (_to_version_2, _to_version_3, _to_version_4)[version - 1 :]:
        header, arrays = migrate(header, arrays)
    return header | {"params": _options(header["params"], version)}, arrays


def _to_version_2(header: Header, arrays: Arrays) -> Packed:
    moved = {f"model.{name}": f"model.latents.{name}" for name in ("prior_mean", "prior_std")}
    header |= {
        "n_inducing": len(arrays["model.decoder.inducing"]),
        "total_variance": header["n_features"],
        "noise": "shared",
        "side": {},
        "kinds": {},
    }
    arrays |= {
        "posterior": np.stack([arrays["latent_mean"], arrays["latent_std"]]),
        "units": arrays["scale"],
        "view_relevance": arrays["relevance"][None],
    }
    return header, {moved.get(name, name): part for name, part in arrays.items()}


def _to_version_3(header: Header, arrays: Arrays) -> Packed:
    return {"model": {"class": None, "stock": True}, "constant": [], "layer": None} | header, arrays


def _to_version_4(header: Header, arrays: Arrays) -> Packed:
    """Without ``bounds``, nothing was kept of the columns' ranges."""
    unknown = np.full(header["n_features"], np.nan)
    limits = under("limits.", arrays) or {
        "least": unknown,
        "most": unknown,
        "whole": unknown > 0,
        "two": unknown > 0,
        "fences": np.full_like(unknown, np.inf) * [[-1], [1]],
    }
    arrays |= {f"ranges.{name}": limits[name] for name in ("least", "most", "whole", "two")}
    arrays["misfit"] = np.array(1.0)
    return header | {"n_rows": arrays["posterior"].shape[1]}, arrays | {"fences": limits["fences"]}
