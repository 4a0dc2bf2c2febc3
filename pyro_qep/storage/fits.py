"""A ``Fit`` as a header and arrays, and back."""

import warnings

import numpy as np
import pandas as pd
import torch
from torch import nn

from ..data.frames import plain_labels
from ..data.side import Covariates, Side
from ..data.table import Table
from ..files import Arrays, Header, Packed
from ..fit import Course, Fit, Schema, Settings
from ..fit.options import Options
from ..fit.posterior import Posterior
from ..inference.rows.factors import NoiseFactors
from ..inference.rows.warps import Warp
from ..kinds import Columns, Ranges
from ..lvm import QEPLVMGuide, QEPLVMModel
from .options import as_json, pack_options, unpack_options

_SCHEMA = "center", "scale", "units", "fences"
_POSTERIOR = "anchors", "axis_order", "relevance", "view_relevance", "misfit"


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {n.removeprefix(prefix): part for n, part in arrays.items() if n.startswith(prefix)}


def nested(own: Packed, models: list[Packed]) -> Packed:
    arrays = {f"{k}/{name}": a for k, (_, parts) in enumerate(models) for name, a in parts.items()}
    return own[0] | {"models": [header for header, _ in models]}, own[1] | arrays


def _fields(prefix: str, holder: object) -> Arrays:
    parts = {} if holder is None else vars(holder)
    return {f"{prefix}.{name}": np.asarray(part) for name, part in parts.items()}


def _tensors(arrays: Arrays) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(part) for name, part in arrays.items()}


def _pair(guide: QEPLVMGuide) -> nn.Module:
    return nn.ModuleDict({"model": guide.model, "guide": guide})


def pack(fit: Fit) -> Packed:
    schema = fit.schema
    settings = fit.settings
    posterior = fit.posterior
    header, arrays = pack_options(settings.given)
    header |= {
        "n_rows": fit.model.n_rows,
        "n_features": fit.model.n_columns,
        "feature_names": None if schema.names is None else as_json(schema.names),
        "model": {"class": settings.model_class.__name__, "stock": fit.model.stock},
        "jitter": fit.model.decoder.jitter,
        "noise": settings.noise,
        "noise_floor": settings.noise_floor,
        "n_inducing": settings.n_inducing,
        "constant": settings.constant,
        "total_variance": schema.total_variance,
        "converged": fit.course.converged,
        "start_bounds": fit.course.start_bounds,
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
    arrays |= {name: getattr(schema, name) for name in _SCHEMA}
    arrays |= {name: getattr(posterior, name) for name in _POSTERIOR}
    by_row = fit.model.own.by_row
    header["own_by_row"] = list(by_row)
    arrays |= {f"own_by_row.{i}": start.cpu().numpy() for i, start in enumerate(by_row.values())}
    arrays |= _fields("ranges", schema.ranges)
    arrays |= _fields("warp", posterior.warp)
    arrays |= _fields("factors", posterior.factors)
    arrays |= {name: value.cpu().numpy() for name, value in _pair(fit.guide).state_dict().items()}
    rest = {
        "posterior": posterior.moments,
        "factor_moments": posterior.factor_moments,
        "places": fit.places,
        "elbo_history": fit.course.elbo_history,
        "q_history": fit.course.q_history,
    }
    if fit.training is not None:
        kept = {"source": fit.training.source, **fit.training.side}
        rest |= {f"training.{name}": part for name, part in kept.items()}
    return header, arrays | {name: part for name, part in rest.items() if part is not None}


def unpack(packed: Packed, model_class: type[QEPLVMModel], supplied: Options) -> Fit:
    header, arrays = packed
    saved = header["model"]["class"]
    if saved not in (None, model_class.__name__):
        raise ValueError(
            f"this model was fitted with the model_class {saved}, and this estimator has "
            f"{model_class.__name__}. Code is never saved: load it by the estimator's class "
            "that saved it."
        )
    given = unpack_options(packed, supplied)
    schema = _schema(header, arrays, given)
    resolved = {name: header[name] for name in ("noise", "n_inducing", "noise_floor")}
    settings = Settings(given, model_class, **resolved, constant=tuple(header["constant"]))
    histories = arrays["elbo_history"], arrays["q_history"]
    kept = under("training.", arrays)
    return Fit(
        schema,
        settings,
        _guide(header, arrays, schema, settings),
        _posterior(arrays),
        Course(*histories, header["start_bounds"], header["converged"]),
        Table(kept.pop("source"), schema.center, schema.scale, kept) if kept else None,
        header["row_names"],
        arrays.get("places"),
    )


def _schema(header: Header, arrays: Arrays, given: Options) -> Schema:
    names = None if header["feature_names"] is None else plain_labels(header["feature_names"])
    labels = pd.Index(range(header["n_features"]) if names is None else names, tupleize_cols=False)
    return Schema(
        Columns.restored(labels, given["likelihood"], **header["kinds"]),
        Side(given["n_components"], Covariates(header["covariates"]), **header["side"]),
        total_variance=header["total_variance"],
        ranges=Ranges(**under("ranges.", arrays)),
        names=names,
        layer=header["layer"],
        **{name: arrays[name] for name in _SCHEMA},
    )


def _guide(header: Header, arrays: Arrays, schema: Schema, settings: Settings) -> QEPLVMGuide:
    blank = np.broadcast_to(0.0, (header["n_rows"], header["n_features"]))
    outline = Table(blank, schema.center, schema.scale, under("model.latents.", arrays))
    names = enumerate(header.get("own_by_row", ()))
    by_row = _tensors({name: arrays[f"own_by_row.{i}"] for i, name in names})
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # The fit gave those.
        guide = settings.pair(schema, outline, settings["encoder"], by_row=by_row)
    guide.model.stock = header["model"]["stock"]
    for layer in guide.model.layers:
        layer.mapping.jitter = header["jitter"]
    state = {name: part for name, part in arrays.items() if name.startswith(("model.", "guide."))}
    _pair(guide).load_state_dict(_tensors(state))
    guide.model.own.to(guide.model.origin.device)
    return guide


def _posterior(arrays: Arrays) -> Posterior:
    warp = _tensors(under("warp.", arrays))
    factors = _tensors(under("factors.", arrays))
    return Posterior(
        arrays["posterior"],
        warp=Warp(**warp) if warp else None,
        factors=NoiseFactors(**factors) if factors else None,
        factor_moments=arrays.get("factor_moments"),
        **{name: arrays[name] for name in _POSTERIOR},
    )
