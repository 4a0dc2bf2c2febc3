"""What a run of the model is for. ``lvm.evaluate`` answers; under other Pyro code, nobody does."""

import threading

from pyro.poutine.runtime import effectful

#: Pyro's handlers and torch's generator are one for the whole process, so threads take turns.
TURN = threading.RLock()
FIT = "fit"  #: a batch of the training table, with no checks and no plate
APART = "apart"  #: rows each on its own, under a model that is held fixed


@effectful(type="purpose")
def _ask() -> str | None:
    return None


def purpose() -> str | None:
    return _ask(name="purpose")
