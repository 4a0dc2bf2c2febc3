"""An estimator's options as JSON, and back. Code is never saved."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from torch import nn

from ..data.arrays import to_numpy
from ..data.frames import plain
from ..files import Packed
from ..fit import options
from ..fit.options import Options

_OWN = "own module"
_DICTIONARIES = "likelihood", "views", "bounds"


def as_json(option: object) -> Any:
    """A dictionary as pairs, since JSON's keys are text, with plain lists and numbers inside."""
    if isinstance(option, nn.Module):
        return _OWN
    if isinstance(option, Mapping):
        return [[as_json(key), as_json(value)] for key, value in option.items()]
    if isinstance(option, slice):
        return {"slice": [as_json(part) for part in (option.start, option.stop, option.step)]}
    if isinstance(option, Iterable) and not isinstance(option, str):
        return [as_json(part) for part in option]
    return option.item() if isinstance(option, np.generic) else option


def pack_options(given: Options) -> Packed:
    """A generator is not a seed, and is dropped."""
    params = given | {"dtype": options.dtype_name(given["dtype"]), "device": str(given["device"])}
    arrays = {}
    if not isinstance(params["init"], str):
        arrays["init"] = np.asarray(to_numpy(params["init"]), float)
        params["init"] = None
    if not isinstance(params["random_state"], int | np.integer):
        params["random_state"] = None
    if params.get("checkpoint") is not None:
        params["checkpoint"] = str(params["checkpoint"])
    return {"params": {name: as_json(value) for name, value in params.items()}}, arrays


def unpack_options(packed: Packed, supplied: Options) -> Options:
    """``supplied`` has the device, and the user's own modules."""
    header, arrays = packed
    params = dict(header["params"])
    for name in _DICTIONARIES:
        if isinstance(params.get(name), list):
            params[name] = {
                plain(key): slice(*value["slice"]) if isinstance(value, dict) else value
                for key, value in params[name]
            }
    params["hidden"] = tuple(params["hidden"])
    params["init"] = arrays.get("init", params["init"])
    params["device"] = supplied["device"]
    for name in params.keys() & {"kernel", "likelihood"}:
        params[name] = _with_modules(name, params[name], copy.deepcopy(supplied.get(name)))
    return params


def _with_modules(name: str, saved: object, own: object) -> object:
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
