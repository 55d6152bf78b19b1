"""Flags that several commands share, and `--config.KEY=VALUE`."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from train.common._errors import InputError, local_path

_OVERRIDE = "--config."
_SHARED: dict[str, dict[str, Any]] = {
    "config": {
        "metavar": "NAME|FILE.py",
        "help": "a built-in config, such as pix2pix, or your own",
    },
    "data": {"metavar": "PATH|tfds:NAME", "help": "the data set"},
    "memory_limit": {
        "metavar": "SIZE",
        "help": "such as 900MiB, 1.4GB, 4g or 80%% (default: what the device has free)",
    },
    "devices": {
        "type": int,
        "metavar": "N",
        "help": "spread over N devices, each with the limit (CPU devices, if there is no GPU)",
    },
    "skip_bad": {"action": "store_true", "help": "go on without unreadable files, and count them"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def parse(
    command: str,
    description: str | None,
    add_flags: Callable[[argparse.ArgumentParser], None],
    words: Sequence[str],
) -> argparse.Namespace:
    """The flags, with the config keys as `overrides`."""
    parser = _Parser(
        prog="python -m train" if command == "train" else f"python -m train {command}",
        description=description,
        epilog="Change any config key with --config.KEY=VALUE.",
        allow_abbrev=False,
    )
    add_flags(parser)
    overrides, others, remaining = {}, [], list(words)
    while remaining:
        word = remaining.pop(0)
        if not word.startswith(_OVERRIDE):
            others.append(word)
            continue
        key, equals, value = word.removeprefix(_OVERRIDE).partition("=")
        if not equals:
            if not remaining or remaining[0].startswith("--"):
                raise InputError(f"{word} needs a value, as in {word}=VALUE.")
            value = remaining.pop(0)
        overrides[key] = value
    flags, unknown = parser.parse_known_args(others, argparse.Namespace(overrides=overrides))
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{_hint(unknown, flags)}")
    return flags


def _hint(unknown: Sequence[str], flags: argparse.Namespace) -> str:
    """Points from a flag such as `--lr` or `--stepz` to the config key or the flag for it."""
    from train.task._config import nearest_key
    from train.task._config_files import load_config

    config = load_config(flags.config) if getattr(flags, "config", None) else None
    known = [f"--{name}" for name in vars(flags) if name != "overrides"]
    hints = []
    for name in (word.partition("=")[0] for word in unknown if re.match("--?[a-zA-Z]", word)):
        if nearest := nearest_key(config, name, known):
            hints.append(
                f"{nearest if nearest.startswith('--') else _OVERRIDE + nearest} for {name}"
            )
    return f". Try {', '.join(hints)}" if hints else ""


def add_shared(parser: argparse.ArgumentParser, name: str, **changes: Any) -> None:
    parser.add_argument(f"--{name}", **(_SHARED[name] | changes))


def add_trained_run(parser: argparse.ArgumentParser) -> None:
    trained = parser.add_mutually_exclusive_group(required=True)
    trained.add_argument("--workdir", type=path, metavar="DIR", help="a trained run")
    trained.add_argument(
        "--weights", type=path, metavar="FILE", help="an exported model, or a PyTorch state dict"
    )
    add_checkpoint(parser)
    add_shared(parser, "memory_limit")
    add_shared(parser, "devices")
    add_shared(parser, "skip_bad")


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "config", help="the config file, for a model that is not built in")
    parser.add_argument(
        "--newest", action="store_true", help="use the newest checkpoint, even if a best was kept"
    )


def path(text: str) -> Path:
    """A shell leaves the tilde of `--flag=~/x` as it is."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return local_path(text)
