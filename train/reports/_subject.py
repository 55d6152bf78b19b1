"""What a report was asked about, and the commands that train it."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from train.common._paths import is_absolute, without_paths
from train.task._config import Config, config_values


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The arguments of `train.plan`, as the user gave them."""

    source: Config | str | Path
    overrides: Mapping[str, Any]
    data: Any
    memory_limit: str | int | None
    devices: int | None
    config: Config
    """With the overrides, and with what the data decided."""

    @property
    def name(self) -> str:
        source = self.source
        return type(source).__name__ if isinstance(source, Config) else Path(source).name

    def command(self, values: Mapping[str, Any], *, shared: bool = False) -> str:
        """What trains with these `values`. For a Config object or for arrays, that is Python.

        A command that is `shared` holds no absolute path: one below the current folder is made
        relative, and any other becomes a variable that is named after its flag.
        """
        overrides = {**self.overrides, **values}
        options = {"data": self.data, "memory_limit": self.memory_limit, "devices": self.devices}
        options = {name: value for name, value in options.items() if value is not None}
        if isinstance(self.source, Config) or not isinstance(self.data, str | Path | None):
            return _call(self.source, overrides, options, shared)
        flags = {"config": self.source} | {f"config.{k}": v for k, v in overrides.items()} | options
        words = (f"--{name}={_word(name, value, shared)}" for name, value in flags.items())
        return " ".join(["python -m train", *words])

    def hides_paths(self) -> bool:
        """Whether a shared command has a variable in place of a path."""
        given = (self.source, self.data, *self.overrides.values())
        return any(_relative(str(each)) is None for each in given if isinstance(each, str | Path))


def shown_values(config: Config) -> dict[str, Any]:
    """Every key, with no absolute path."""
    return {key: _shown(value) for key, value in config_values(config).items()}


def _shown(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_shown, value))
    if isinstance(value, dict):
        return {_shown(key): _shown(item) for key, item in value.items()}
    return without_paths(Path(value).name) if is_absolute(value) else value


def _word(flag: str, value: Any, shared: bool) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    kept = _relative(text) if shared else text
    return f'"${flag.rpartition(".")[2].upper()}"' if kept is None else shlex.quote(kept)


def _call(
    source: Config | str | Path,
    overrides: Mapping[str, Any],
    options: Mapping[str, Any],
    shared: bool,
) -> str:
    def literal(name: str, value: Any) -> str:
        if isinstance(value, str | Path):
            kept = _relative(str(value)) if shared else str(value)
            return name.upper() if kept is None else repr(kept)
        return name if name in ("config", "data") else without_paths(repr(value))

    changes = ", ".join(f"{key!r}: {literal(key, value)}" for key, value in overrides.items())
    keywords = [f"{name}={literal(name, value)}" for name, value in options.items()]
    arguments = [literal("config", source), f"overrides={{{changes}}}", *keywords]
    return f"train.fit({', '.join(arguments)})"


def _relative(text: str) -> str | None:
    """None for an absolute path outside the project, which is the current folder."""
    if not is_absolute(text):
        return text
    path, here = Path(os.path.expanduser(text)), Path.cwd()
    in_project = path.is_relative_to(here) and here not in Path(os.path.expanduser("~")).parents
    return str(path.relative_to(here)) if in_project else None
