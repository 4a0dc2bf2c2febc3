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
    arguments.warnings = []  # those given so far, which the report repeats

    def warn_once(message: str) -> None:
        if message not in arguments.warnings:
            arguments.warnings.append(message)
            say("warning", message)

    try:
        from . import commands, detect, impute, report

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
            warnings.filterwarnings("ignore", category=FutureWarning)
            homes = {"detect": detect, "impute": impute, "report": report}
            getattr(homes.get(arguments.command, commands), arguments.command)(arguments)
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
