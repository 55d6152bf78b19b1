"""Keeps the folders of the user's machine out of what they may pass on: exports and pages."""

import os
import re
from typing import Any

_START = re.compile(r"(?<![\w./~<-])~?/")
_NAMES = re.compile(r"(?:[^\s/]+/)*")


def without_paths(text: str) -> str:
    """`text`, with each absolute path cut down to its last name."""
    kept, position = [], 0
    while start := _START.search(text, position):
        end = _end_of_folders(text, start.start(), start.end())
        kept.append(text[position : start.start() if end else start.end()])
        position = end or start.end()
    return "".join([*kept, text[position:]])


def is_absolute(value: Any) -> bool:
    """Whether a JSON value is an absolute path, or holds one."""
    if isinstance(value, dict):
        return is_absolute([*value, *value.values()])
    if isinstance(value, list | tuple):
        return any(map(is_absolute, value))
    if not isinstance(value, str):
        return False
    return bool(re.match(r"~?/[^/\s]+/", value)) or without_paths(value) != value


def _end_of_folders(text: str, start: int, end: int) -> int | None:
    """Names may hold spaces, so folders that exist come first, and then those without any."""
    first = end
    while (slash := text.find("/", end)) > end:
        if not os.path.isdir(os.path.expanduser(text[start:slash])):
            break
        end = slash + 1
    names = _NAMES.match(text, end)
    assert names is not None
    return names.end() if names.end() > first else None
