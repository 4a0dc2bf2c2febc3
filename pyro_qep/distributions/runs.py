"""Which runs of a Pyro model are under way."""

from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

from pyro.poutine import Trace
from pyro.poutine.block_messenger import BlockMessenger
from pyro.poutine.trace_messenger import TraceMessenger

from ..private import handlers, sets_up_autoguide

_notes: WeakKeyDictionary[Trace, dict[Any, Any]] = WeakKeyDictionary()


def in_model() -> bool:
    """Whether a model is running. A block alone is not one: ``MCMC.run`` sets up inside a block."""
    return not all(isinstance(handler, BlockMessenger) for handler in handlers())


def notes() -> list[dict[Any, Any]]:
    """One dict for each trace being recorded, the innermost last. It lasts as long as its trace."""
    tracers = (handler for handler in handlers() if isinstance(handler, TraceMessenger))
    return [_notes.setdefault(tracer.trace, {}) for tracer in tracers]


def prototype() -> Trace | None:
    """The trace being recorded, if it is the one run from which an autoguide takes its sites."""
    for outer, inner in pairwise(handlers()):
        if isinstance(outer, TraceMessenger) and sets_up_autoguide(inner):
            return outer.trace
    return None
