"""The command line. Each command's module has `add_flags` and `run`, and imports JAX late."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import train
from train.cli import _card, _check, _eval, _export, _predict, _report, _sweep, _train
from train.cli._flags import parse
from train.common._errors import (
    DivergedError,
    InputError,
    LostProcessError,
    OutOfMemoryError,
    is_disk_full,
)
from train.common._files import published
from train.common._users_code import users_frames

_COMMANDS = {
    "train": _train,
    "report": _report,
    "eval": _eval,
    "predict": _predict,
    "sweep": _sweep,
    "check": _check,
    "export": _export,
    "card": _card,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command and returns the exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    # XLA's warnings, such as how it reshards an array, are nothing that a user can act on.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    try:
        name = words.pop(0) if words and not words[0].startswith("-") else "train"
        if name not in _COMMANDS:
            raise InputError(f"Unknown command {name!r}. Choose from: {', '.join(_COMMANDS)}.")
        command = _COMMANDS[name]
        return command.run(parse(name, command.__doc__, command.add_flags, words)) or 0
    except InputError as error:
        print(f"{users_frames(error.__cause__)}error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        place = f"{published(Path(error.filename))}: " if isinstance(error.filename, str) else ""
        remedy = " Make room, and run the command again." * is_disk_full(error)
        problem = f"{place}{error.strerror or error}.{remedy}"
        print(f"{users_frames(error)}error: {problem}", file=sys.stderr)
        return 2
    except OutOfMemoryError as error:
        print(f"error: {error}", file=sys.stderr)
        return 3
    except DivergedError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except LostProcessError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # A normal exit would wait for the lost process.
    except KeyboardInterrupt:
        return 130
    except SystemExit:  # As for --help, which must not wait for the import that the next one makes.
        raise
    except train.DoesNotFitError as error:
        from train.reports._terminal import print_refusal

        print_refusal(error)
        return 3
