"""Modules that stock ``SVI`` can train without Pyro's global parameter store."""

import weakref
from typing import Any

import torch
from pyro.contrib.autoname.scoping import ScopeMessenger
from pyro.poutine.runtime import am_i_wrapped, effectful
from torch import Tensor, nn

from .private import handlers, name_for_optimisers


@effectful(type="param")
def _param(name: str, value: Tensor, /, **kwargs: Any) -> Tensor:
    return value


def announce(prefix: str, module: nn.Module) -> None:
    """Show a module's parameters to the active Pyro handlers as ``param`` sites.

    ``SVI`` optimises what it sees there. The values stay in the module, so two modules with the
    same names share nothing, and clearing the store does not affect them. ``autoname.scope``
    renames only sample sites, so its prefixes are added here.
    """
    if not am_i_wrapped():
        return
    scopes = [handler.prefix for handler in handlers() if isinstance(handler, ScopeMessenger)]
    for name, parameter in module.named_parameters(prefix="/".join([*scopes, prefix])):
        if parameter.requires_grad:
            # A weak reference on the parameter itself would stop it from being pickled.
            view: Any = parameter.view_as(parameter)
            view.unconstrained = weakref.ref(parameter)
            _param(name, view, name=name)
            if torch.is_grad_enabled():
                name_for_optimisers(parameter, name)
