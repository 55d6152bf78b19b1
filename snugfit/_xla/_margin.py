"""The memory that a kind of card has been seen to need beyond XLA's analysis and the allowance."""

from typing import Any

from snugfit import _cache
from snugfit._sizes import GIB, MIB

_LEAST_STEP_BYTES, _STEP_SHARE = 64 * MIB, 0.05
_MOST_BYTES = GIB
"""Running out by more than this is another program's doing, and is not held against the card."""


def margin_bytes(device: Any) -> int:
    return _cache.read_json(("margin", device.device_kind)) or 0


def widen_margin(device: Any, peak_bytes: int) -> int:
    """Notes that a plan with this peak ran out of memory. Returns how much lower to plan."""
    step_bytes = max(_LEAST_STEP_BYTES, int(_STEP_SHARE * peak_bytes))
    widened = min(margin_bytes(device) + step_bytes, _MOST_BYTES)
    _cache.write_json(("margin", device.device_kind), widened)
    return step_bytes


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an error of XLA's or Python's means that memory ran out."""
    # XLA has one class for all its errors, and raises some as ValueError.
    words = ("out of memory", "resource_exhausted", "alloc_failed")
    from_xla = isinstance(error, RuntimeError | ValueError)
    return isinstance(error, MemoryError) or (
        from_xla and any(word in str(error).lower() for word in words)
    )


def is_failed_tuning(error: BaseException) -> bool:
    """Whether a GPU's compiler had no room to time its kernels."""
    return is_out_of_memory(error) or "autotun" in str(error).lower()
