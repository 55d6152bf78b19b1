"""What one device holds of a value, along one axis of the mesh."""

from typing import Literal

from snugfit._graph._ir import Value
from snugfit._passes._chunking._rows import Band

PARTIAL: Literal["partial"] = "partial"
"""Each device holds an array of the whole shape, and the value is their sum."""

Share = Band | Literal["partial"] | None
"""Device `i` holds band `i`. None means that every device holds all of the value."""


def local(value: Value, share: Share) -> Value:
    """A new value of the shape that one device holds."""
    return value.resized(share.axis, share.length) if isinstance(share, Band) else value.like()


def moved_bytes(value: Value, held: Share, wanted: Share, count: int) -> float:
    """Roughly what a device receives to turn one share into another."""
    if not isinstance(held, Band):
        return 0
    if not isinstance(wanted, Band):
        return value.nbytes
    if held.axis != wanted.axis:
        return value.nbytes / count
    rows = abs(wanted.offset) + abs(wanted.overlap) + (count - 1) * abs(wanted.step - held.step)
    return value.nbytes * (rows / value.shape[held.axis] if rows <= 2 * held.step else 1)
