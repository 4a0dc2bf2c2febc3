"""What a run of the model is for. ``lvm.evaluate`` answers; under other Pyro code, nobody does."""

from pyro.poutine.runtime import effectful

FIT = "fit"  #: a batch of the training table, with no checks and no plate
APART = "apart"  #: rows each on its own, under a model that is held fixed


@effectful(type="purpose")
def _ask() -> str | None:
    return None


def purpose() -> str | None:
    return _ask(name="purpose")
