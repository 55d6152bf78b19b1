"""What each trial is given: every config key, checked, and the two flags that can be swept."""

from collections.abc import Mapping, Sequence
from typing import Any

from train.common._errors import InputError
from train.common._sizes import parse_size
from train.task._config import Config, config_values, continued, suggest, with_values

Settings = dict[str, Any]
"""The config's keys as JSON values, and `RESOURCES`."""

RESOURCES = ("memory_limit", "devices")
SEED = "seed"
"""Trials that differ only in this key are repeats."""
_ANY_TOTAL_BYTES = 10**18


def check_keys(config: Config, swept: Mapping[str, Any], flags: Mapping[str, Any]) -> None:
    known = [*config_values(config), *RESOURCES]
    for key in swept:
        if key not in known:
            raise InputError(f"Cannot sweep the unknown key {key!r}. {suggest(key, known)}")
        if key in flags["overrides"] or (key in RESOURCES and flags.get(key) is not None):
            flag = f"--{key}" if key in RESOURCES else f"--config.{key}"
            raise InputError(f"The key {key!r} is both swept and set by {flag}. Drop one of them.")


def config_of(
    config: Config,
    swept: Mapping[str, Any],
    flags: Mapping[str, Any],
    stored: Mapping[str, Any],
    version: int,
) -> Config:
    """One trial's config, in a sweep that began with the defaults of that `CONFIG_VERSION`."""
    changes = {key: value for key, value in swept.items() if key not in RESOURCES}
    return continued(config, flags["overrides"] | changes, stored, version)


def comparable_values(configs: Sequence[Config]) -> dict[str, Any]:
    """What `Config.comparable` sets in every trial, as JSON values."""
    chosen = configs[0].comparable(configs)
    checked = [with_values(config, chosen) for config in configs] if chosen else configs
    return {key: value for key, value in config_values(checked[0]).items() if key in chosen}


def settings_of(config: Config, swept: Mapping[str, Any], flags: Mapping[str, Any]) -> Settings:
    limit, devices = (swept.get(key, flags.get(key)) for key in RESOURCES)
    if limit is not None:
        parse_size(limit, _ANY_TOTAL_BYTES)
    if devices is not None and not (str(devices).isdecimal() and int(devices) > 0):
        raise InputError(f"Bad value {devices!r} for 'devices'. Give a whole number from 1.")
    return config_values(config) | {"memory_limit": limit, "devices": devices and int(devices)}


def identity(values: Mapping[str, Any]) -> str:
    """Equal for two spellings of one trial, such as with 1GiB and with 1024MiB."""
    plain = dict(values)
    if plain.get("memory_limit") is not None:
        plain["memory_limit"] = parse_size(plain["memory_limit"], _ANY_TOTAL_BYTES)
    if "devices" in plain:
        plain["devices"] = plain["devices"] or 1
    return repr(sorted(plain.items()))
