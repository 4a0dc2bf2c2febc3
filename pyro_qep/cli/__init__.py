"""The ``pyro-qep`` command.

pandas is imported once the arguments are known to be good, torch and scikit-learn once the table
is read or a model is opened, and the plotting libraries where something is drawn.
"""

import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from .parser import make_parser


def say(kind: str, message: object) -> None:
    print(f"pyro-qep: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    arguments.warnings = []  # those given so far, which the report repeats

    def warn_once(message: str) -> None:
        if message not in arguments.warnings:
            arguments.warnings.append(message)
            say("warning", message)

    try:
        own_file = arguments.command in ("detect", "impute", "report")
        home = import_module(f".{arguments.command if own_file else 'commands'}", __name__)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
            warnings.filterwarnings("ignore", category=FutureWarning)
            getattr(home, arguments.command)(arguments)
    except BrokenPipeError:  # As in "pyro-qep transform ... | head".
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError, MemoryError, RuntimeError) as error:
        say("error", error)
        return 1
    except KeyboardInterrupt as where:
        say("error", f"interrupted {where}")
        return 130
    return 0
