"""Stored formats. Each has its own version, and a chain of migrations from the earlier ones."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from train.common._errors import InputError, NewerFormatError
from train.common._files import write_json

Migration = Callable[[dict[str, Any]], dict[str, Any]]


class Format:
    """A JSON object with a `format_version`. The first migration leads from version 1 to 2.

    A migration writes out what the earlier version left unsaid. It works in memory, so that
    reading never changes what is stored.
    """

    def __init__(self, *migrations: Migration) -> None:
        self._migrations = migrations
        self.version = len(migrations) + 1

    def stamped(self, value: Mapping[str, Any]) -> dict[str, Any]:
        return {"format_version": self.version, **value}

    def migrated(self, stored: Any, place: object) -> dict[str, Any]:
        """`stored` as today's version has it, without the `format_version`."""
        version = stored.get("format_version") if isinstance(stored, dict) else None
        if type(version) is not int or version < 1:
            raise damaged(place, "it has no format_version")
        if version > self.version:
            raise NewerFormatError(place, version)
        value = {key: item for key, item in stored.items() if key != "format_version"}
        try:
            for migration in self._migrations[version - 1 :]:
                value = migration(value)
        except (LookupError, TypeError, ValueError) as error:
            raise damaged(place, error) from None
        return value

    def read(self, path: Path) -> dict[str, Any]:
        try:
            stored = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise damaged(path, error) from None
        return self.migrated(stored, path)

    def write(self, path: Path, value: Mapping[str, Any]) -> None:
        write_json(path, self.stamped(value))


def damaged(place: object, cause: object) -> InputError:
    return InputError(f"{place} is damaged or not snugfit's ({cause}). Restore it.")
