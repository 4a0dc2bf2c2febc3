"""Keeps a process's modules and Pyro's parameter store in step, under stable names.

The store is written only while a model is traced. It is read at every call, so it may be loaded
at any time. Values that were loaded go to whichever module has their name. Values that another
module learned go only to a kernel that a model builds anew by the same call, or to a chosen name.
"""

from collections.abc import Iterator
from itertools import count, takewhile
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import pyro
import torch
from pyro.nn import PyroModule
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from .distributions import runs
from .parameters import announce
from .private import replace_parameter
from .text import warn

_names: WeakKeyDictionary[nn.Module, str] = WeakKeyDictionary()
_origins = WeakIdKeyDictionary()  # Each tensor that we stored: its transient kernel's recipe.
_readers = WeakIdKeyDictionary()  # Each stored tensor: the modules that have copied it.


def register(module: nn.Module, role: str, name: str | None) -> str:
    """Show a module's parameters to SVI and to the store, and return the prefix of their names."""
    notes, chosen = runs.notes(), None if name is None else f"{name}.{role}"
    prefix = _claim(module, role, chosen, notes) if notes else chosen or _guess(module, role)
    if prefix is None or isinstance(module, PyroModule):  # That kind looks after itself.
        return prefix or role
    for key, holder, attribute, stored in _slots(module, prefix):
        if notes:
            _write(key, holder, attribute, stored, chosen is not None)
        elif _offered(holder, attribute, stored, chosen is not None, module not in _names):
            readers = _readers.setdefault(stored, WeakSet())
            if holder not in readers:
                readers.add(holder)
                getattr(holder, attribute).data.copy_(stored.detach())
    announce(prefix, module)
    return prefix


def _numbered(role: str) -> Iterator[str]:
    return (f"{role}_{number}" if number else role for number in count())


def _claim(module: nn.Module, role: str, chosen: str | None, notes: list[dict]) -> str:
    """A name that no other module has in this run, or in the guide's run beside it."""

    def free(name: str) -> bool:
        rivals = [run[name] for run in notes[:-1] if name in run]
        rivals = [rival for rival in rivals if not getattr(rival, "transient", False)]
        return notes[-1].get(name, module) is module and all(rival is module for rival in rivals)

    if chosen is not None and notes[-1].get(chosen, module) is not module:
        raise ValueError(f"two processes use the name of {chosen!r}: give each its own name=")
    own = _names.get(module)
    name = chosen or (own if own and free(own) else next(filter(free, _numbered(role))))
    for run in notes:
        run[name] = module
    _names[module] = name
    return name


def _guess(module: nn.Module, role: str) -> str | None:
    """Outside a trace there is no order of use to tell unnamed processes apart."""
    if module in _names:
        return _names[module]
    used = {key.partition(".")[0] for key in pyro.get_param_store()}
    names = takewhile(lambda name: name == role or name in used, _numbered(role))
    found = [n for n in names if any(_offered(*s[1:], False, True) for s in _slots(module, n))]
    if len(found) > 1:
        warn(
            f"Pyro's store holds {found}, and this process could be any of them, so it takes none. "
            "Give each process a name=, or run the model once under poutine.trace or Predictive."
        )
    return found[0] if len(found) == 1 else None


def _slots(module: nn.Module, prefix: str) -> Iterator[tuple[str, Any, str, Any]]:
    stored = dict(pyro.get_param_store().named_parameters())
    for key, _ in list(module.named_parameters()):
        path, _, attribute = key.rpartition(".")
        key = f"{prefix}.{key}"
        yield key, module.get_submodule(path), attribute, stored.get(key)


def _offered(holder: Any, attribute: str, stored: Tensor | None, named: bool, new: bool) -> bool:
    if stored is None or stored.shape != getattr(holder, attribute).shape:
        return False
    remade = new and hasattr(holder, "recipe") and _origins.get(stored) == holder.recipe
    return named or remade or stored not in _origins


def _write(key: str, holder: Any, attribute: str, stored: Any, named: bool) -> None:
    own = getattr(holder, attribute)
    transient = getattr(holder, "transient", False) and attribute.startswith("log_")
    if stored is not None and stored.data_ptr() == own.data_ptr():
        return
    if _offered(holder, attribute, stored, named, transient):
        if transient and own.requires_grad:  # The optimiser must meet one tensor at every step.
            replace_parameter(holder, attribute, stored)
            _origins[stored] = holder.recipe
            return
        own.data.copy_(stored.detach())
    elif stored is not None and own.requires_grad and not _origins.get(stored):
        same = torch.equal(stored.to(own), own)
        if not same:
            warn(
                f"Pyro's store holds another process's values as {key!r}. This one keeps its own, "
                "and replaces them. Clear the store between models, or give each process a name=."
            )
    if own.requires_grad:
        # An alias shares the numbers, and takes the weak reference that would stop a pickle.
        alias, store = own if transient else own.detach(), pyro.get_param_store()
        if key in store:
            del store[key]
        store[key], _origins[alias] = alias, holder.recipe if transient else None
