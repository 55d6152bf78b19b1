"""What a command that names only a workdir takes from the run there."""

import dataclasses
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from train.common._errors import InputError
from train.task._binding import Bound
from train.task._config import Config, as_stored
from train.task._config_files import is_file, lasting_source, load_config
from train.workdir._fingerprint import find_data
from train.workdir._origin import UNRECORDED, Flags
from train.workdir._workdir import Workdir


class Command(NamedTuple):
    """What to train: as it was given, or else as the workdir has it."""

    config: Config | str | Path
    source: str | None
    flags: Flags
    data_places: Sequence[Any]
    fingerprint: str | None = None

    def opened(self, bind: Callable[[Any], Bound]) -> tuple[Any, Bound]:
        """The data's place, and what `bind` found there."""
        return find_data(self.data_places, self.fingerprint, bind, lambda bound: bound.data)


def command_for(
    config: Config | str | Path | None,
    data: Any,
    workdir: str | Path | None,
    flags: Flags,
    init_from: str | Path | None,
) -> Command:
    if config is not None:
        return Command(config, lasting_source(config), flags, [data])
    if workdir is None:
        raise InputError("Name a --config to train, or the --workdir of a run to go on with.")
    folder = Workdir(workdir)
    if (origin := folder.origin()) is None:
        raise InputError(f"{folder.path} holds no run to go on with. Name a --config to start one.")
    if origin.source is None:
        raise InputError(f"{folder.path} was trained from Python. Give train.fit its Config again.")
    if is_file(origin.source):
        raise InputError(
            f"{folder.path} is not of a built-in config, and a file runs only when you name it. "
            f"Repeat the command that started it, with {shlex.quote(f'--config={origin.source}')}."
        )
    unsaved = folder.checkpoints.latest_step() is None
    if unsaved and origin.init_from not in (None, UNRECORDED) and not init_from:
        raise InputError(
            f"{folder.path} has no checkpoint yet, and began from {origin.init_from_name}. Name "
            "that again with --init_from."
        )
    given = {
        name: value
        for name, value in vars(flags).items()
        if value is not None and value is not False
    }
    return Command(
        as_stored(load_config(origin.source), origin.config, origin.config_version),
        origin.source,
        dataclasses.replace(origin.flags, **given),
        [data] if data is not None else origin.data_places(folder.path),
        origin.fingerprint,
    )
