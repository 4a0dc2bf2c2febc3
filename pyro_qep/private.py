"""Every use of a private name of Pyro or torch, where there is no public way.

``tests/test_private.py`` has a test for each, which says what broke if a new version moves one.
"""

from typing import Any

import pyro
from pyro.poutine import runtime
from torch import Tensor, nn


def handlers() -> list[Any]:
    """The active Pyro handlers, the innermost last."""
    return list(runtime._PYRO_STACK)


def sets_up_autoguide(handler: Any) -> bool:
    """Whether this is the block under which an autoguide first runs its model."""
    return getattr(vars(handler).get("hide_fn"), "__name__", "").endswith("prototype_hide_fn")


def name_for_optimisers(parameter: Tensor, name: str) -> None:
    """Let Pyro's optimisers look up the name of a parameter that is not in the store."""
    pyro.get_param_store()._param_to_name[parameter] = name


def has_pyro_priors(module: nn.Module) -> bool:
    return any(getattr(part, "_pyro_samples", None) for part in module.modules())


def has_forward_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks)


def viewed(value: Tensor) -> Tensor:
    """The tensor that this one is a view of, as after ``Delta.rsample``; or else itself."""
    return value if value._base is None else value._base


def replace_parameter(module: nn.Module, name: str, value: Tensor) -> None:
    """Make this very tensor the parameter. Assignment takes only an ``nn.Parameter``."""
    module._parameters[name] = value  # type: ignore[assignment]
