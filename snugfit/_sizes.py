"""Memory sizes as people write and read them."""

import math
import re
from fractions import Fraction

MIB = 2**20
GIB = 2**30
_MOST_BYTES = 10**6 * 2**40

_SIZE = re.compile(r"(?P<number>\d{0,18}[.,]?\d{1,18})\s*(?P<unit>[a-z]*|%)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_UNITS = {"": 1, "b": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}


def parse_size(size: str | int, total_bytes: int) -> int:
    """The bytes in `size`. A percentage is taken of `total_bytes`."""
    match = _SIZE.fullmatch(str(size).strip().lower())
    if not match or match["unit"] not in (*_UNITS, "%"):
        raise ValueError(
            f"Cannot read the memory limit {size!r}. Write it as 900MiB, 1.4GB, 4g or 80%."
        )
    digits, unit = match["number"], match["unit"]
    if _THOUSANDS.fullmatch(digits):
        raise ValueError(
            f"The comma in the memory limit {size!r} is ambiguous. "
            f"Write {digits.replace(',', '')} or {digits.replace(',', '.')} with the unit."
        )
    number = Fraction(digits.replace(",", "."))
    if number == 0 or (unit == "%" and number > 100):
        raise ValueError(f"The memory limit {size!r} must be above zero and at most 100%.")
    if not unit and number < MIB:
        raise ValueError(
            f"The memory limit {size!r} has no unit and is too small to be bytes. "
            f"Did you mean {digits}{'GiB' if number <= 128 else 'MiB'}?"
        )
    size_bytes = int(number * total_bytes / 100 if unit == "%" else number * _UNITS[unit])
    if not 1 <= size_bytes <= _MOST_BYTES:
        raise ValueError(f"The memory limit {size!r} must be from 1 byte to 1,000,000 TiB.")
    return size_bytes


def format_size(size_bytes: float) -> str:
    """A size to read. It is rounded up, so a need that is typed back as a limit is met."""
    if size_bytes < MIB:
        return f"{math.ceil(size_bytes / 1024)} KiB"
    if size_bytes < 10 * GIB:
        return f"{math.ceil(size_bytes / MIB)} MiB"
    return f"{math.ceil(10 * size_bytes / GIB) / 10} GiB"
