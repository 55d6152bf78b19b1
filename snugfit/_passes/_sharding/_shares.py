"""What one device holds of a value, along one axis of the mesh."""

from typing import Any, Literal, NamedTuple

from snugfit._graph._ir import Value


class Band(NamedTuple):
    """Device `i` holds `step + overlap` elements along `axis`, from `i * step + offset` on.

    Places outside the value hold `fill`. Without a fill they may hold anything, so that no size has
    to divide, and an operation that would add them up asks for a band with a fill.
    """

    axis: int
    step: int
    offset: int = 0
    overlap: int = 0
    fill: Any = None

    @property
    def length(self) -> int:
        return self.step + self.overlap

    def is_cut(self, value: Value, count: int) -> bool:
        """Whether every element lies on exactly one of `count` devices."""
        return not self.offset and not self.overlap and self.step * count >= value.shape[self.axis]

    def as_cut(self, value: Value, count: int) -> "Band":
        """The plain cut from which this band is made most cheaply."""
        if self.is_cut(value, count):
            return Band(self.axis, self.step)
        return cut(value, self.axis, count)

    def is_even(self, value: Value, count: int) -> bool:
        """JAX can take and return only such shares."""
        return self.step * count == value.shape[self.axis]


PARTIAL: Literal["partial"] = "partial"
"""Each device holds an array of the whole shape, and the value is their sum."""

Share = Band | Literal["partial"] | None
"""None means that every device holds all of the value."""


def cut(value: Value, axis: int, count: int) -> Band:
    return Band(axis, -(-value.shape[axis] // count))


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
