"""The ``pyro-qep`` command. Nothing heavy is imported until the arguments are known to be good."""

import os
import sys
import warnings
from collections.abc import Sequence
from functools import cache, partial

from .parser import make_parser


def say(kind: str, message: object) -> None:
    print(f"pyro-qep: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    try:
        from . import commands, detect, impute

        with warnings.catch_warnings():
            warn_once = cache(partial(say, "warning"))
            warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
            warnings.filterwarnings("ignore", category=FutureWarning)
            home = {"detect": detect, "impute": impute}.get(arguments.command, commands)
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
