"""The ``pyro-qep`` command. Nothing heavy is imported until the arguments are known to be good."""

import os
import sys
import warnings
from collections.abc import Sequence

from .parser import make_parser


def say(kind: str, message: object) -> None:
    print(f"pyro-qep: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    try:
        from . import commands, detect

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say("warning", message)
            warnings.filterwarnings("ignore", category=FutureWarning)
            warnings.filterwarnings("ignore", "X does not have valid feature names|X has feature")
            home = {"detect": detect}.get(arguments.command, commands)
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
