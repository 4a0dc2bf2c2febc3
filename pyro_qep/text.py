"""Messages: the names in them, and the line that a warning points to."""

import sys
import warnings
from itertools import takewhile
from traceback import walk_stack
from typing import Any

import numpy as np

_CALLERS = {"pyro_qep", "pyro", "torch", "sklearn", "joblib", "contextlib"}


class FitWarning(UserWarning):
    """Something about the table or the result that the user should know."""


def listed(names: Any, most: int = 8) -> str:
    names = [repr(name.item() if isinstance(name, np.generic) else name) for name in names]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Point to the user's own line, past this package and the libraries that call into it."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    passed = list(takewhile(lambda name: name.partition(".")[0] in _CALLERS, modules))
    warnings.warn(message, category, stacklevel=len(passed) + 1)
