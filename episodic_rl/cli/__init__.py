"""The `episodic-rl` command: parsing and printing only."""

import os
import sys
import warnings
from collections.abc import Sequence

import gymnasium as gym

from episodic_rl.cli.parser import parse
from episodic_rl.errors import DivergedError, EnvError

_MISTAKES = (ValueError, TypeError, OSError, ImportError, MemoryError, gym.error.Error)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns the exit status."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"note: {message}", file=sys.stderr)
        warnings.filterwarnings("ignore", ".*ERROR: ")  # Gymnasium's copy of a worker's error
        try:
            arguments = parse(sys.argv[1:] if argv is None else argv)
            from episodic_rl.cli import commands  # not before, so that --help is quick

            getattr(commands, arguments.command)(arguments)
        except KeyboardInterrupt as stop:
            return getattr(stop, "code", 130)
        except (*_MISTAKES, EnvError, DivergedError) as error:
            if os.environ.get("EPISODIC_RL_TRACEBACK"):
                raise
            print("error:", *str(error).split(), file=sys.stderr)
            return 2 if isinstance(error, _MISTAKES) else 1
    return 0
