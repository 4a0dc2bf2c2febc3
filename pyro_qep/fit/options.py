"""Checks of an estimator's options, and the values that ``"auto"`` stands for."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
import psutil
import torch

from ..data.arrays import Seed
from ..data.scaling import STANDARDIZE
from ..inference.rows.integrals import INTEGRALS
from ..inference.start.layouts import STARTS
from ..kernels import make_kernel
from ..lvm.assembly import COUPLINGS, coupled, layer_class, widths
from ..parts import Likelihood
from ..parts.likelihoods.covariance import KINDS
from ..parts.shape import check_q

_DTYPES = {"float32": torch.float32, "float64": torch.float64}
FULL_BATCH_ROWS = 10_000
BATCH_SIZE = 2048
SCORINGS = ("auto", *INTEGRALS)
Options = dict[str, Any]  #: those of ``QEPLVM``, by name


def check_count(value: object, name: str, *others: object, least: int = 1) -> None:
    if any(value is other or (isinstance(value, str) and value == other) for other in others):
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        choices = "".join(f" or {other!r}" for other in others)
        raise ValueError(
            f"{name} must be a whole number of at least {least}{choices}, not {value!r}"
        )


def check_choice(value: object, name: str, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def dtype_name(dtype: object) -> str:
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    check_choice(name, "dtype", tuple(_DTYPES))
    return name


def dtype_of(dtype: object) -> torch.dtype:
    return _DTYPES[dtype_name(dtype)]


def device_of(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError, TypeError) as error:
        raise ValueError(f"device {device!r} cannot be used: {error}".splitlines()[0]) from None


def seed_of(random_state: Seed) -> int:
    """A seed of our own. ``None`` takes fresh entropy, and leaves NumPy's generator alone."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if not isinstance(random_state, np.random.Generator):
        check_count(random_state, "random_state", None, least=0)
    return int(np.random.default_rng(random_state).integers(2**31))


def check(options: Options) -> None:
    check_count(options["checkpoint_every"], "checkpoint_every")
    check_count(options["n_components"], "n_components")
    check_count(options["n_inducing"], "n_inducing")
    check_count(options["max_iter"], "max_iter")
    check_count(options["batch_size"], "batch_size", "auto", None)
    check_q(options["q"])
    widths(options["hidden"])
    if options["latent_q"] is not None:
        check_q(options["latent_q"], "latent_q")
    check_choice(options["coupling"], "coupling", tuple(COUPLINGS))
    check_choice(options["noise"], "noise", KINDS)
    check_choice(options["latent_prior"], "latent_prior", ("auto", "mixture", "standard"))
    check_choice(options["scoring"], "scoring", SCORINGS)
    check_choice(options["standardize"], "standardize", STANDARDIZE)
    if isinstance(options["init"], str):
        check_choice(options["init"], "init", ("auto", *STARTS))
    if not isinstance(options["tol"], Real) or not 0 <= float(options["tol"]) < math.inf:
        raise ValueError(f"tol must be a number of at least 0, not {options['tol']!r}")
    if not isinstance(options["noise_floor"], Real) or not 0 < float(options["noise_floor"]) < 1:
        raise ValueError(f"noise_floor must lie between 0 and 1, not {options['noise_floor']!r}")
    if any(getattr(part, "linked", False) for part in make_kernel(options["kernel"], 1).modules()):
        raise ValueError(
            "an estimator's kernel cannot carry linked tensors: give it starting values or "
            "priors, or train QEPLVMModel by Pyro's SVI"
        )
    if isinstance(options["likelihood"], Likelihood):
        plain = options["coupling"] == "row" and options["noise"] in ("auto", "shared")
        if not plain or options["views"]:
            raise ValueError("a likelihood of your own cannot go with coupling, noise or views")
    dtype_of(options["dtype"])
    device_of(options["device"])


def batch_size_of(asked: int | str | None, coupling: str, n_rows: int) -> int:
    layer = layer_class(coupling)
    if isinstance(asked, str):
        return BATCH_SIZE if n_rows > FULL_BATCH_ROWS and layer.factorises else n_rows
    if asked is not None:
        layer.refuse("minibatches (batch_size)")
    return min(asked or n_rows, n_rows)


def check_memory(options: Options, n_rows: int, n_columns: int) -> None:
    """Refuse a fit whose largest arrays, roughly counted, exceed the device's memory."""
    size = dtype_of(options["dtype"]).itemsize
    n_axes = options["n_components"]
    batch = batch_size_of(options["batch_size"], options["coupling"], n_rows)
    likelihood = coupled(options["coupling"])[1]
    n_inducing = min(options["n_inducing"], n_rows)
    smaller_batch = (
        "a smaller batch_size" if layer_class(options["coupling"]).factorises else "coupling='row'"
    )
    needs = {
        smaller_batch: batch * (10 * n_inducing + likelihood.arrays * n_columns) * size,
        "a smaller n_inducing": n_inducing * (20 * n_inducing + 8 * n_columns) * 8,
        "a smaller n_components": n_axes * (n_rows * (12 * size + 48) + 200 * n_axes),
    }
    device = device_of(options["device"])
    have = (
        torch.cuda.mem_get_info(device)[1]
        if device.type == "cuda"
        else psutil.virtual_memory().total
    )
    if sum(needs.values()) > have:
        raise MemoryError(
            f"this fit needs about {sum(needs.values()) / 2**30:,.0f} GB and there are "
            f"{have / 2**30:,.0f} GB: use {max(needs, key=needs.__getitem__)}"
        )
