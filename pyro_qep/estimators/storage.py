"""Saving and loading fitted estimators. ``docs/files.md`` describes the format."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import nn

from ..files import PathLike, read_archive, write_archive
from ..inference.table import Table
from . import inputs, options, training

if TYPE_CHECKING:
    from .lvm import QEPLVM

Model = TypeVar("Model", bound="QEPLVM")
Packed = tuple[dict[str, Any], dict[str, np.ndarray]]

_ARRAYS = (
    *("center_", "scale_", "latent_mean_", "latent_std_", "axis_order_", "relevance_"),
    *("elbo_history_", "q_history_", "_anchors"),
)
_TRAINING = "source", "covariates", "prior_mean", "prior_std"
_OWN_KERNEL = "own module"


def pack_options(estimator: Any) -> Packed:
    """The parameters an estimator was fitted with, and its column names.

    A generator is not a seed, and is dropped.
    """
    params, arrays = dict(estimator._fitted_with), {}
    params |= {"dtype": options.dtype_name(params["dtype"]), "device": str(params["device"])}
    if not isinstance(params["kernel"], str):
        params["kernel"] = _OWN_KERNEL
    if not isinstance(params["init"], str):
        arrays["init"], params["init"] = np.asarray(inputs.to_numpy(params["init"]), float), None
    if not isinstance(params["random_state"], int | np.integer):
        params["random_state"] = None
    if params.get("checkpoint") is not None:
        params["checkpoint"] = str(params["checkpoint"])
    params = {name: v.item() if isinstance(v, np.generic) else v for name, v in params.items()}
    names = getattr(estimator, "feature_names_in_", None)
    header = {"params": params, "n_features": estimator.n_features_in_}
    return header | {"feature_names": None if names is None else list(names)}, arrays


def unpack_options(cls: Any, packed: Packed, kernel: nn.Module | None, device: Any) -> Any:
    header, arrays = packed
    params = header["params"] | {
        "device": device,
        "init": arrays.get("init", header["params"]["init"]),
    }
    if params["kernel"] == _OWN_KERNEL:
        if kernel is None:
            raise ValueError(
                "this model was fitted with your own kernel module, and code is never saved: "
                "pass a module of that class to load(path, kernel=...)"
            )
        params["kernel"] = copy.deepcopy(kernel)
    estimator = cls(**params)
    estimator._fitted_with, estimator.n_features_in_ = params, header["n_features"]
    if header["feature_names"] is not None:
        estimator.feature_names_in_ = np.array(header["feature_names"], dtype=object)
    return estimator


def _pair(lvm: "QEPLVM") -> nn.Module:
    return nn.ModuleDict({"model": lvm.model_, "guide": lvm.guide_})


def pack(lvm: "QEPLVM") -> Packed:
    check_is_fitted(lvm)
    header, arrays = pack_options(lvm)
    model = lvm.model_
    header |= {
        "jitter": model.decoder.jitter,
        "noise_floor": model.noise.floor,
        "converged": lvm.converged_,
        "start_bounds": lvm.start_bounds_,
        "covariates": lvm._covariates.columns,
        "row_names": lvm._row_names,
    }
    arrays |= {name.strip("_"): getattr(lvm, name) for name in _ARRAYS}
    arrays |= {name: value.cpu().numpy() for name, value in _pair(lvm).state_dict().items()}
    kept = {name: getattr(lvm._training, name, None) for name in _TRAINING}
    return header, arrays | {f"training.{name}": v for name, v in kept.items() if v is not None}


def unpack(cls: type[Model], packed: Packed, kernel: nn.Module | None, device: Any) -> Model:
    header, arrays = packed
    lvm = unpack_options(cls, packed, kernel, device)
    for name in _ARRAYS:
        setattr(lvm, name, arrays[name.strip("_")])
    lvm._covariates, lvm._row_names = inputs.Covariates(header["covariates"]), header["row_names"]
    lvm.converged_, lvm.start_bounds_ = header["converged"], header["start_bounds"]
    shape = len(lvm.latent_mean_), lvm.n_features_in_
    prior = arrays.get("model.prior_mean"), arrays.get("model.prior_std")
    outline = Table(np.broadcast_to(0.0, shape), lvm.center_, lvm.scale_, None, *prior)
    with warnings.catch_warnings():  # What the model warns of was said when it was fitted.
        warnings.simplefilter("ignore", UserWarning)
        n_inducing = len(arrays["model.decoder.inducing"])
        lvm.guide_ = training.build(lvm, outline, lvm.encoder, n_inducing, header["noise_floor"])
    lvm.model_, lvm._training = lvm.guide_.model, None
    lvm.model_.decoder.jitter = header["jitter"]
    state = {
        name: torch.from_numpy(arrays[name])
        for name in arrays
        if name.startswith(("model.", "guide."))
    }
    _pair(lvm).load_state_dict(state)
    if "training.source" in arrays:
        kept: dict[str, Any] = {name: arrays.get(f"training.{name}") for name in _TRAINING}
        lvm._training = replace(outline, **kept)
    training.derive(lvm)
    return lvm


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise ValueError(
            f"{path} is damaged, or does not match the kernel given: {cause}"
        ) from None


def save(lvm: "QEPLVM", path: PathLike) -> None:
    write_archive(path, "QEPLVM", *pack(lvm))


def load(cls: type[Model], path: PathLike, kernel: nn.Module | None, device: Any) -> Model:
    with reading(path):
        return unpack(cls, read_archive(path, "QEPLVM"), kernel, device)


def save_classifier(classifier: Any, path: PathLike) -> None:
    check_is_fitted(classifier)
    header, arrays = pack_options(classifier)
    header |= {
        "classes": classifier.classes_.tolist(),
        "class_dtype": classifier.classes_.dtype.str,
        "temperature": classifier.temperature_,
        "models": [],
    }
    arrays["class_prior"] = classifier.class_prior_
    for number, lvm in enumerate(classifier.estimators_):
        own_header, own_arrays = pack(lvm)
        header["models"].append(own_header)
        arrays |= {f"{number}/{name}": array for name, array in own_arrays.items()}
    write_archive(path, "QEPClassifier", header, arrays)


def load_classifier(
    cls: Any, lvm_cls: type["QEPLVM"], path: PathLike, kernel: nn.Module | None, device: Any
) -> Any:
    with reading(path):
        header, arrays = read_archive(path, "QEPClassifier")
        classifier = unpack_options(cls, (header, arrays), kernel, device)
        classifier.classes_ = np.array(header["classes"], dtype=header["class_dtype"])
        classifier.class_prior_, classifier.temperature_ = (
            arrays["class_prior"],
            header["temperature"],
        )
        classifier.estimators_ = []
        for number, own_header in enumerate(header["models"]):
            prefix = f"{number}/"
            own = {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)}
            classifier.estimators_.append(unpack(lvm_cls, (own_header, own), kernel, device))
        classifier.n_iter_ = np.array([lvm.n_iter_ for lvm in classifier.estimators_])
        return classifier
