"""The config's keys that a refusal names."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from train.common._errors import InputError
from train.reports._words import describe_keys
from train.step._bounds import excess_in
from train.task._config import Config, keys_of

POWERS = {"batch_size": 1, "image_size": 2, "max_length": 1}
"""The keys that say how large a run is, and the power of each that memory grows with."""
_ABSURD = 100
"""Any other key is named too if it is this many times its default."""


def sizes_of(config: Config) -> dict[str, Any]:
    """The keys that most decide the memory. Without `size_keys`, any whole number may."""
    values, keys = _values(config), keys_of(config, "size_keys")
    if keys == list(Config.size_keys):
        keys += [key for key in _own_keys(config) if _largest(values[key]) > 1]
    return {key: values[key] for key in (*keys, *POWERS) if key in values}


@contextlib.contextmanager
def naming_sizes(config: Config) -> Iterator[None]:
    """Turns a failure that absurd sizes cause into bad input. The most raised keys come first."""
    try:
        yield
    except Exception as error:
        if (excess := excess_in(error)) is None:
            raise
        values = _values(config)
        defaults = {field.name: field.default for field in dataclasses.fields(config)}

        def growth(key: str) -> float:
            return _largest(values[key]) / max(1, _largest(defaults[key]))

        keys = [*sizes_of(config), *(key for key in _own_keys(config) if growth(key) >= _ABSURD)]
        named = describe_keys({key: values[key] for key in sorted(keys, key=growth, reverse=True)})
        raise InputError(f"{excess} Lower what decides its size: {named}.") from error


def _values(config: Config) -> dict[str, Any]:
    return {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}


def _own_keys(config: Config) -> list[str]:
    return [key for key in _values(config) if key not in Config.__dataclass_fields__]


def _largest(value: Any) -> int:
    """The largest whole number in a key's value, or 0."""
    if isinstance(value, list | tuple):
        return max(map(_largest, value), default=0)
    return min(value, 2**64) if type(value) is int else 0
