"""Saving and loading fitted estimators. ``docs/files.md`` describes the format."""

import copy
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, TypeVar

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import nn

from ..files import PathLike, read_archive, write_archive
from ..inference.table import Table
from . import assembly, inputs, options
from .fitted import Fitted
from .kinds import Kinds
from .side import Covariates, Side

Model = TypeVar("Model", bound=Fitted)
Packed = tuple[dict[str, Any], dict[str, np.ndarray]]

_ARRAYS = (
    *("center_", "scale_", "_units", "_posterior", "_view_relevance", "axis_order_", "relevance_"),
    *("elbo_history_", "q_history_", "_anchors"),
)
_FREE = "checkpoint", "checkpoint_every", "scoring"  # The fit is the same whatever these are.
_OWN = "own module"


def _listed(option: Any) -> Any:
    """A dictionary as pairs, since JSON's keys are text, with plain lists and numbers inside."""
    if isinstance(option, Mapping):
        return [[_listed(key), _listed(value)] for key, value in option.items()]
    if isinstance(option, slice):
        return {"slice": [_listed(part) for part in (option.start, option.stop, option.step)]}
    if isinstance(option, Iterable) and not isinstance(option, str):
        return [_listed(part) for part in option]
    return option.item() if isinstance(option, np.generic) else option


def _unlisted(pairs: list[Any]) -> dict[Any, Any]:
    return {key: slice(*v["slice"]) if isinstance(v, dict) else v for key, v in pairs}


def pack_options(estimator: Any) -> Packed:
    """The parameters an estimator was fitted with, and its column names.

    A generator is not a seed, and is dropped.
    """
    params, arrays = dict(estimator._fitted_with), {}
    params |= {"dtype": options.dtype_name(params["dtype"]), "device": str(params["device"])}
    params["hidden"] = _listed(params["hidden"])
    params |= {name: _OWN for name, value in params.items() if isinstance(value, nn.Module)}
    params |= {n: getattr(estimator, n) for n in _FREE if n in params}
    if not isinstance(params["init"], str):
        arrays["init"], params["init"] = np.asarray(inputs.to_numpy(params["init"]), float), None
    if not isinstance(params["random_state"], int | np.integer):
        params["random_state"] = None
    if params.get("checkpoint") is not None:
        params["checkpoint"] = str(params["checkpoint"])
    params |= {n: _listed(params[n]) for n in ("likelihood", "views") if n in params}
    params = {name: v.item() if isinstance(v, np.generic) else v for name, v in params.items()}
    names = getattr(estimator, "feature_names_in_", None)
    header = {"params": params, "n_features": estimator.n_features_in_}
    return header | {"feature_names": None if names is None else list(names)}, arrays


def unpack_options(cls: Any, packed: Packed, device: Any, own: dict[str, Any]) -> Any:
    header, arrays = packed
    params = cls().get_params(deep=False)
    params |= {name: value for name, value in options.AS_IN_VERSION_1.items() if name in params}
    params |= header["params"] | {"device": device}
    params |= {
        n: _unlisted(params[n]) for n in ("likelihood", "views") if type(params.get(n)) is list
    }
    params["hidden"] = tuple(params["hidden"])
    params["init"] = arrays.get("init", params["init"])
    for name in [name for name, value in header["params"].items() if value == _OWN]:
        if own.get(name) is None:
            raise ValueError(
                f"this model was fitted with your own {name} module, and code is never saved: "
                f"pass a module of that class to load(path, {name}=...)"
            )
        params[name] = copy.deepcopy(own[name])
    estimator = cls(**params)
    estimator._fitted_with, estimator.n_features_in_ = params, header["n_features"]
    if header["feature_names"] is not None:
        estimator.feature_names_in_ = np.array(header["feature_names"], dtype=object)
    return estimator


def _pair(lvm: Fitted) -> nn.Module:
    return nn.ModuleDict({"model": lvm.model_, "guide": lvm.guide_})


def pack(lvm: Fitted) -> Packed:
    check_is_fitted(lvm)
    header, arrays = pack_options(lvm)
    header |= {
        "jitter": lvm.model_.decoder.jitter,
        "noise": lvm._noise,
        "noise_floor": lvm._least_noise,
        "n_inducing": len(lvm.model_.decoder.inducing),
        "total_variance": lvm._total_variance,
        "converged": lvm.converged_,
        "start_bounds": lvm.start_bounds_,
        "covariates": lvm._side.covariates.columns,
        "side": {"given": lvm._side.given, "dates": lvm._side.dates},
        "kinds": asdict(lvm._kinds),
        "layer": getattr(lvm, "layer_", None),
        "row_names": lvm._row_names,
    }
    arrays |= {name.strip("_"): getattr(lvm, name) for name in _ARRAYS}
    arrays |= {name: value.cpu().numpy() for name, value in _pair(lvm).state_dict().items()}
    kept = {} if lvm._training is None else {"source": lvm._training.source, **lvm._training.side}
    return header, arrays | {f"training.{name}": part for name, part in kept.items()}


def _from_version_1(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Packed:
    """The pair renames the rest of its own tensors."""
    moved = {f"model.{name}": f"model.latents.{name}" for name in assembly.KEPT_SIDE}
    added: dict[str, Any] = {"n_inducing": len(arrays["model.decoder.inducing"])}
    added |= {"total_variance": header["n_features"], "noise": "shared", "side": {}, "kinds": {}}
    arrays |= {"posterior": np.stack([arrays["latent_mean"], arrays["latent_std"]])}
    arrays |= {"units": arrays["scale"], "view_relevance": arrays["relevance"][None]}
    return header | added, {moved.get(name, name): part for name, part in arrays.items()}


def _under(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {n.removeprefix(prefix): part for n, part in arrays.items() if n.startswith(prefix)}


def unpack(cls: type[Model], packed: Packed, version: int, device: Any, own: dict) -> Model:
    header, arrays = _from_version_1(*packed) if version == 1 else packed
    lvm = unpack_options(cls, packed, device, own)
    for name in _ARRAYS:
        setattr(lvm, name, arrays[name.strip("_")])
    lvm._side = Side(lvm.n_components, Covariates(header["covariates"]), **header["side"])
    if header.get("layer") is not None:
        lvm.layer_ = header["layer"]
    lvm._kinds = Kinds(**header["kinds"])
    lvm.converged_, lvm.start_bounds_ = header["converged"], header["start_bounds"]
    lvm._row_names, lvm._total_variance = header["row_names"], header["total_variance"]
    lvm._noise, lvm._least_noise, lvm.interrupted_ = header["noise"], header["noise_floor"], False
    blank = np.broadcast_to(0.0, (lvm._posterior.shape[1], lvm.n_features_in_))
    outline = Table(blank, lvm.center_, lvm.scale_, _under("model.latents.", arrays))
    with warnings.catch_warnings():  # What the model warns of was said when it was fitted.
        warnings.simplefilter("ignore", UserWarning)
        guide = assembly.build(lvm, outline, lvm.encoder, header["n_inducing"], lvm._least_noise)
    lvm.guide_, lvm.model_, kept = guide, guide.model, _under("training.", arrays)
    for layer in lvm.model_.layers:
        layer.mapping.jitter = header["jitter"]
    state = {n: torch.from_numpy(a) for n, a in arrays.items() if n[:6] in ("model.", "guide.")}
    _pair(lvm).load_state_dict(state)
    lvm._training = Table(kept.pop("source"), lvm.center_, lvm.scale_, kept) if kept else None
    lvm._derive()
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


def save(lvm: Fitted, path: PathLike) -> None:
    write_archive(path, "QEPLVM", *pack(lvm))


def load(cls: type[Model], path: PathLike, device: Any, **own: Any) -> Model:
    with reading(path):
        packed = read_archive(path, "QEPLVM")
        return unpack(cls, packed, packed[0]["version"], device, own)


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
    cls: Any, lvm_cls: type[Fitted], path: PathLike, device: Any, **own: Any
) -> Any:
    with reading(path):
        header, arrays = read_archive(path, "QEPClassifier")
        classifier = unpack_options(cls, (header, arrays), device, own)
        classifier.classes_ = np.array(header["classes"], dtype=header["class_dtype"])
        classifier.class_prior_, classifier.temperature_ = (
            arrays["class_prior"],
            header["temperature"],
        )
        classifier.estimators_ = []
        for number, own_header in enumerate(header["models"]):
            packed = own_header, _under(f"{number}/", arrays)
            classifier.estimators_.append(unpack(lvm_cls, packed, header["version"], device, own))
        classifier.n_iter_ = np.array([lvm.n_iter_ for lvm in classifier.estimators_])
        return classifier
