"""Saving and loading fitted estimators. ``docs/files.md`` describes the format."""

import copy
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import nn

from ..data.arrays import to_numpy
from ..data.frames import plain, plain_labels
from ..data.side import Covariates, Side
from ..data.table import Table
from ..files import PathLike, read_archive, write_archive
from ..inference.rows.factors import NoiseFactors
from ..inference.rows.warps import Warp
from ..kinds import Columns, Limits
from ..lvm import QEPLVMGuide
from . import inputs, options
from .fit import Course, Fit
from .fitted import Fitted
from .posterior import Posterior
from .schema import Schema
from .settings import KEPT_SIDE, Settings

Model = TypeVar("Model", bound=Fitted)
Packed = tuple[dict[str, Any], dict[str, np.ndarray]]

_SCALING = "center", "scale", "units"
_POSTERIOR = "posterior", "anchors", "axis_order", "relevance", "view_relevance"
_OPTIONAL: dict[str, Any] = {"warp": Warp, "factors": NoiseFactors}
_FREE = "checkpoint", "checkpoint_every", "scoring"  # The fit is the same whatever these are.
_OWN = "own module"
_DICTIONARIES = "likelihood", "views", "bounds"


def _listed(option: Any) -> Any:
    """A dictionary as pairs, since JSON's keys are text, with plain lists and numbers inside."""
    if isinstance(option, nn.Module):
        return _OWN
    if isinstance(option, Mapping):
        return [[_listed(key), _listed(value)] for key, value in option.items()]
    if isinstance(option, slice):
        return {"slice": [_listed(part) for part in (option.start, option.stop, option.step)]}
    if isinstance(option, Iterable) and not isinstance(option, str):
        return [_listed(part) for part in option]
    return option.item() if isinstance(option, np.generic) else option


def _unlisted(pairs: list[Any]) -> dict[Any, Any]:
    return {plain(key): slice(*v["slice"]) if isinstance(v, dict) else v for key, v in pairs}


def pack_options(estimator: Any, given: dict[str, Any]) -> Packed:
    """The parameters an estimator was fitted with, and its column names.

    A generator is not a seed, and is dropped.
    """
    params, arrays = given | {n: getattr(estimator, n) for n in _FREE if n in given}, {}
    params |= {"dtype": options.dtype_name(params["dtype"]), "device": str(params["device"])}
    if not isinstance(params["init"], str):
        arrays["init"], params["init"] = np.asarray(to_numpy(params["init"]), float), None
    if not isinstance(params["random_state"], int | np.integer):
        params["random_state"] = None
    if params.get("checkpoint") is not None:
        params["checkpoint"] = str(params["checkpoint"])
    names = inputs.labels_of(estimator)
    header = {"params": {name: _listed(value) for name, value in params.items()}}
    header |= {"n_features": estimator.n_features_in_}
    return header | {"feature_names": None if names is None else _listed(names)}, arrays


def _with_modules(name: str, saved: Any, own: Any) -> Any:
    """An option with the user's own modules back in their places. One may serve all columns."""
    if isinstance(saved, dict):
        each = own if isinstance(own, Mapping) else dict.fromkeys(saved, own)
        return {key: _with_modules(name, part, each.get(key)) for key, part in saved.items()}
    if not isinstance(saved, str) or saved != _OWN:
        return saved
    if not isinstance(own, nn.Module):
        raise ValueError(
            f"this model was fitted with your own {name} module, and code is never saved: "
            f"pass a module of that class to load(path, {name}=...)"
        )
    return own


def unpack_options(cls: Any, packed: Packed, device: Any, own: dict[str, Any]) -> dict[str, Any]:
    header, arrays = packed
    params = cls().get_params(deep=False)
    params |= {name: value for name, value in options.AS_BEFORE.items() if name in params}
    params |= header["params"] | {"device": device}
    params |= {n: _unlisted(params[n]) for n in _DICTIONARIES if type(params.get(n)) is list}
    params |= {"hidden": tuple(params["hidden"]), "init": arrays.get("init", params["init"])}
    return params | {n: _with_modules(n, params[n], m) for n, m in copy.deepcopy(own).items()}


def _names(header: dict[str, Any]) -> np.ndarray | None:
    return None if header["feature_names"] is None else plain_labels(header["feature_names"])


def _pair(guide: QEPLVMGuide) -> nn.Module:
    return nn.ModuleDict({"model": guide.model, "guide": guide})


def pack(lvm: Fitted) -> Packed:
    fit = lvm._fit
    schema, settings, course, model = fit.schema, fit.settings, fit.course, fit.model
    header, arrays = pack_options(lvm, settings.given)
    header |= {
        "model": {
            "class": settings.model_class.__name__,
            "stock": model.stock,
        },
        "jitter": model.decoder.jitter,
        "noise": settings.noise,
        "noise_floor": settings.noise_floor,
        "n_inducing": settings.n_inducing,
        "constant": settings.constant,
        "total_variance": schema.total_variance,
        "converged": course.converged,
        "start_bounds": course.start_bounds,
        "covariates": schema.side.covariates.columns,
        "side": {name: getattr(schema.side, name) for name in ("given", "dates", "extra")},
        "kinds": {
            "kinds": [kind.name for kind in schema.columns.kinds],
            "levels": [kind.levels for kind in schema.columns.kinds],
            "views": schema.columns.views,
        },
        "layer": schema.layer,
        "row_names": fit.row_names,
    }
    arrays |= {name: getattr(schema, name) for name in _SCALING}
    arrays |= dict(zip(_POSTERIOR, vars(fit.posterior).values(), strict=False))
    for name in _OPTIONAL:
        tensors = vars(own) if (own := getattr(fit.posterior, name)) else {}
        arrays |= {f"{name}.{field}": part.numpy() for field, part in tensors.items()}
    places = fit.memo["map"].layout.places if "map" in fit.memo else fit.places
    rest = {"factor_moments": fit.posterior.factor_moments, "places": places}
    arrays |= {name: part for name, part in rest.items() if part is not None}
    arrays |= {f"limits.{n}": a for n, a in (vars(schema.limits) if schema.limits else {}).items()}
    arrays |= {"elbo_history": course.elbo_history, "q_history": course.q_history}
    arrays |= {name: value.cpu().numpy() for name, value in _pair(fit.guide).state_dict().items()}
    kept = {} if fit.training is None else {"source": fit.training.source, **fit.training.side}
    return header, arrays | {f"training.{name}": part for name, part in kept.items()}


def _from_version_1(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Packed:
    """The pair renames the rest of its own tensors."""
    moved = {f"model.{name}": f"model.latents.{name}" for name in KEPT_SIDE}
    added: dict[str, Any] = {"n_inducing": len(arrays["model.decoder.inducing"])}
    added |= {"total_variance": header["n_features"], "noise": "shared", "side": {}, "kinds": {}}
    arrays |= {"posterior": np.stack([arrays["latent_mean"], arrays["latent_std"]])}
    arrays |= {"units": arrays["scale"], "view_relevance": arrays["relevance"][None]}
    return header | added, {moved.get(name, name): part for name, part in arrays.items()}


def _under(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {n.removeprefix(prefix): part for n, part in arrays.items() if n.startswith(prefix)}


def _schema(header: dict[str, Any], arrays: dict[str, np.ndarray], given: dict[str, Any]) -> Schema:
    names, saved = _names(header), header["kinds"]
    labels = pd.Index(range(header["n_features"]) if names is None else names, tupleize_cols=False)
    columns = Columns.restored(labels, given["likelihood"], **saved)
    side = Side(given["n_components"], Covariates(header["covariates"]), **header["side"])
    center, scale, units = (arrays[name] for name in _SCALING)
    total, layer = header["total_variance"], header.get("layer")
    limits = Limits(**kept) if (kept := _under("limits.", arrays)) else None
    return Schema(columns, side, center, scale, units, total, names, layer, limits)


def _posterior(arrays: dict[str, np.ndarray]) -> Posterior:
    rest: dict[str, Any] = {"factor_moments": arrays.get("factor_moments")}
    for name, kind in _OPTIONAL.items():
        if saved := _under(f"{name}.", arrays):
            rest[name] = kind(**{field: torch.from_numpy(part) for field, part in saved.items()})
    saved_arrays: list[Any] = [arrays[name] for name in _POSTERIOR]
    return Posterior(*saved_arrays, **rest)


def unpack(cls: type[Model], packed: Packed, version: int, device: Any, own: dict) -> Model:
    header, arrays = _from_version_1(*packed) if version == 1 else packed
    # Before version 3, new rows never went through a subclass's forward.
    assumed = dict(header.get("model", {"stock": True, "takes_new_rows": False}))
    if (saved := assumed.pop("class", None)) not in (None, cls.model_class.__name__):
        raise ValueError(
            f"this model was fitted with the model_class {saved}, and {cls.__name__} has "
            f"{cls.model_class.__name__}. Code is never saved: load it by the estimator's class "
            "that saved it."
        )
    given = unpack_options(cls, packed, device, own)
    schema, posterior = (
        _schema(header, arrays, given),
        _posterior(arrays),
    )
    resolved = header["noise"], header["n_inducing"], header["noise_floor"]
    settings = Settings(given, cls.model_class, *resolved, tuple(header.get("constant", ())))
    blank = np.broadcast_to(0.0, (posterior.moments.shape[1], header["n_features"]))
    outline = Table(blank, schema.center, schema.scale, _under("model.latents.", arrays))
    with warnings.catch_warnings():  # What the model warns of was said when it was fitted.
        warnings.simplefilter("ignore", UserWarning)
        guide = settings.pair(schema, outline, given["encoder"])
    guide.model.stock = assumed["stock"]
    for layer in guide.model.layers:
        layer.mapping.jitter = header["jitter"]
    state = {n: torch.from_numpy(a) for n, a in arrays.items() if n[:6] in ("model.", "guide.")}
    _pair(guide).load_state_dict(state)
    kept = _under("training.", arrays)
    training = Table(kept.pop("source"), schema.center, schema.scale, kept) if kept else None
    histories = arrays["elbo_history"], arrays["q_history"]
    course = Course(*histories, header["start_bounds"], header["converged"])
    fit = Fit(
        schema,
        settings,
        guide,
        posterior,
        course,
        training,
        header["row_names"],
        arrays.get("places"),
    )
    return cls(**given)._hold(fit)


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise ValueError(
            f"{path} is damaged, or does not match the kernel, likelihood or class given: {cause}"
        ) from None


def save(lvm: Fitted, path: PathLike) -> None:
    write_archive(path, "QEPLVM", *pack(lvm))


def load(cls: type[Model], path: PathLike, device: Any, **own: Any) -> Model:
    with reading(path):
        packed = read_archive(path, "QEPLVM")
        return unpack(cls, packed, packed[0]["version"], device, own)


def with_models(packed: Packed, models: list[Any]) -> Packed:
    own = [pack(lvm) for lvm in models]
    arrays = {f"{k}/{name}": a for k, (_, parts) in enumerate(own) for name, a in parts.items()}
    return packed[0] | {"models": [header for header, _ in own]}, packed[1] | arrays


def models_in(packed: Packed, cls: type[Model], device: Any, own: dict) -> list[Model]:
    header, arrays = packed
    parts = ((one, _under(f"{k}/", arrays)) for k, one in enumerate(header["models"]))
    return [unpack(cls, part, header["version"], device, own) for part in parts]


def save_classifier(classifier: Any, path: PathLike) -> None:
    check_is_fitted(classifier)
    header, arrays = pack_options(classifier, classifier._fitted_with)
    header |= {
        "classes": classifier.classes_.tolist(),
        "class_dtype": classifier.classes_.dtype.str,
        "temperature": classifier.temperature_,
    }
    arrays["class_prior"] = classifier.class_prior_
    write_archive(path, "QEPClassifier", *with_models((header, arrays), classifier.estimators_))


def load_classifier(
    cls: Any, lvm_cls: type[Fitted], path: PathLike, device: Any, **own: Any
) -> Any:
    with reading(path):
        header, arrays = read_archive(path, "QEPClassifier")
        classifier = cls(**(given := unpack_options(cls, (header, arrays), device, own)))
        classifier._fitted_with, classifier.n_features_in_ = given, header["n_features"]
        inputs.keep_labels(classifier, _names(header))
        classifier.classes_ = np.array(header["classes"], dtype=header["class_dtype"])
        classifier.class_prior_, classifier.temperature_ = (
            arrays["class_prior"],
            header["temperature"],
        )
        classifier.estimators_ = models_in((header, arrays), lvm_cls, device, own)
        classifier.n_iter_ = np.array([lvm.n_iter_ for lvm in classifier.estimators_])
        return classifier
