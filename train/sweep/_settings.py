"""What each trial is given: every config key, checked, and the two flags that can be swept."""

from collections.abc import Mapping
from typing import Any

from train._config import Config, config_values, suggest, with_values
from train._errors import InputError
from train._sizes import parse_size

Settings = dict[str, Any]
"""The config's keys as JSON values, and `RESOURCES`."""

RESOURCES = ("memory_limit", "devices")
_ANY_TOTAL_BYTES = 10**18


def check_keys(config: Config, swept: Mapping[str, Any], flags: Mapping[str, Any]) -> None:
    known = [*config_values(config), *RESOURCES]
    for key in swept:
        if key not in known:
            raise InputError(f"Cannot sweep the unknown key {key!r}. {suggest(key, known)}")
        if key in flags["overrides"] or (key in RESOURCES and flags.get(key) is not None):
            flag = f"--{key}" if key in RESOURCES else f"--config.{key}"
            raise InputError(f"The key {key!r} is both swept and set by {flag}. Drop one of them.")


def settings_of(config: Config, swept: Mapping[str, Any], flags: Mapping[str, Any]) -> Settings:
    limit, devices = (swept.get(key, flags.get(key)) for key in RESOURCES)
    if limit is not None:
        parse_size(limit, _ANY_TOTAL_BYTES)
    if devices is not None and not (str(devices).isdecimal() and int(devices) > 0):
        raise InputError(f"Bad value {devices!r} for 'devices'. Give a whole number from 1.")
    changes = {key: value for key, value in swept.items() if key not in RESOURCES}
    values = config_values(with_values(config, flags["overrides"] | changes))
    return values | {"memory_limit": limit, "devices": devices and int(devices)}


def identity(values: Mapping[str, Any]) -> str:
    """Equal for two spellings of one trial, such as with 1GiB and with 1024MiB."""
    plain = dict(values)
    if plain.get("memory_limit") is not None:
        plain["memory_limit"] = parse_size(plain["memory_limit"], _ANY_TOTAL_BYTES)
    if "devices" in plain:
        plain["devices"] = plain["devices"] or 1
    return repr(sorted(plain.items()))
