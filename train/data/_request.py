"""What the running command asks of every reader, whichever task calls it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from train.common._sizes import format_size

if TYPE_CHECKING:
    from train.data._account import Description
    from train.data._problems import BadRecord

_ALWAYS_ALLOWED_BYTES = 2**28
"""A smaller record is read under any limit, so that the planner can name the limit it needs."""
_MAX_RECORD_BYTES = 2**32


@dataclass
class Findings:
    """Everything that the readers met, uncut. The keys of a dict are an ordered set."""

    bad: dict[BadRecord, None] = field(default_factory=dict)
    left_out: dict[BadRecord, None] = field(default_factory=dict)
    description: Description | None = None


@dataclass(frozen=True)
class Request:
    limit_bytes: int | None = None
    """The memory limit, against which headers are checked before anything is decoded."""
    test: bool = False
    """Whether the test split is read. Training only lists its files."""
    findings: Findings | None = None
    download: bool = True
    """Whether a TFDS set that is not yet prepared may be fetched."""


_current = ContextVar("request", default=Request())  # noqa: B039


def request() -> Request:
    return _current.get()


@contextlib.contextmanager
def reading(asked: Request) -> Iterator[None]:
    """The engine puts this around `Task.data` and `Task.prediction`."""
    token = _current.set(asked)
    try:
        yield
    finally:
        _current.reset(token)


def over_limit(needed_bytes: int) -> str | None:
    """Why a record that takes so much memory to read is refused, or None if it may be read."""
    limit_bytes = request().limit_bytes
    if needed_bytes > _MAX_RECORD_BYTES:
        bound = f"the bound of {format_size(_MAX_RECORD_BYTES)} on one record; shrink it"
    elif limit_bytes is not None and needed_bytes > max(limit_bytes, _ALWAYS_ALLOWED_BYTES):
        bound = f"the limit of {format_size(limit_bytes)}; shrink it or raise --memory_limit"
    else:
        return None
    return f"reading it takes {format_size(needed_bytes)}, over {bound}"
