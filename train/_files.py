"""Small files, written so that a reader never sees half of one."""

import json
import os
from pathlib import Path
from typing import Any

from train._errors import InputError, NewerFormatError


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_text(path, _as_json(value))


def export_text(path: Path, text: str) -> None:
    """Writes in place, because a path that the user names may be a pipe or a link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", errors="backslashreplace")


def export_json(path: Path, value: Any) -> None:
    export_text(path, _as_json(value))


def _as_json(value: Any) -> str:
    return json.dumps(value, indent=2) + "\n"


def read_versioned_json(path: Path, version: int) -> dict[str, Any]:
    """A JSON object that this program wrote, with the `format_version` that it understands."""
    try:
        value = json.loads(path.read_bytes())
        found = value["format_version"]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged or not snugfit's ({error}). Restore it.") from None
    if found != version:
        raise NewerFormatError(path, found)
    return dict(value)
