"""From the grid and the random ranges to the values of each trial."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from train.common._errors import InputError

MAX_TRIALS = 1000
_DEFAULT_DRAWS = 10
_TRIES_PER_DRAW = 50

Point = dict[str, Any]
Quantile = Callable[[float], Any]
"""Maps a uniform number in [0, 1) to a value."""


def points(
    grid: Mapping[str, Iterable[Any]],
    ranges: Mapping[str, str | Iterable[Any]],
    draws: int | None,
    seed: int,
) -> list[Point]:
    """Every combination of the grids, with each of the random draws."""
    keys = [*grid, *ranges]
    if not keys:
        raise InputError("A sweep needs --grid KEY=V1,V2 or --random KEY=log:LOW:HIGH.")
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise InputError(f"The key {twice[0]!r} is swept twice. Drop its grid or its range.")
    if draws is not None and not ranges:
        raise InputError("--trials counts random draws. Add --random, or leave it out.")
    if draws is None:
        draws = _DEFAULT_DRAWS if ranges else 1
    if draws < 1:
        raise InputError(f"--trials must be at least 1, not {draws}.")
    values = [_values(key, given) for key, given in grid.items()]
    if (size := draws * math.prod(map(len, values))) > MAX_TRIALS:
        raise InputError(
            f"This sweep has {size:,} trials, and the most is {MAX_TRIALS:,}. "
            "Use fewer values, or --random with fewer --trials."
        )
    drawn = _draw([(key, _quantile(key, given)) for key, given in ranges.items()], draws, seed)
    return [
        dict(zip(keys, (*fixed, *draw), strict=True))
        for draw in drawn
        for fixed in itertools.product(*values)
    ]


def listed(key: str, text: str) -> list[str]:
    """The values in `V1,V2`."""
    values = [value.strip() for value in text.split(",")]
    if not all(values):
        raise InputError(f"The key {key!r} has an empty value in {text!r}. Write it as V1,V2.")
    return values


def _values(key: str, given: Iterable[Any]) -> list[Any]:
    """As Python's own values, where NumPy made them."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"The values of {key!r} must be a list, as in [{given!r}].")
    values = list(itertools.islice(given, MAX_TRIALS + 1))
    if not 0 < len(values) <= MAX_TRIALS:
        raise InputError(f"Give from 1 to {MAX_TRIALS:,} values for {key!r}.")
    return [value.tolist() if hasattr(value, "tolist") else value for value in values]


def _quantile(key: str, given: str | Iterable[Any]) -> Quantile:
    if not isinstance(given, str):
        values = _values(key, given)
        return lambda u: values[int(u * len(values))]
    kind, _, rest = given.partition(":")
    if kind == "choice":
        return _quantile(key, listed(key, rest))
    try:
        low, high = map(int if kind == "int" else float, rest.split(":"))
        valid = low < high and math.isfinite(high - low) and (kind != "log" or low > 0)
    except (ValueError, OverflowError):
        valid = False
    if not valid or kind not in ("log", "uniform", "int"):
        raise InputError(
            f"Cannot read --random {key}={given}. Write uniform:LOW:HIGH, int:LOW:HIGH or "
            "log:LOW:HIGH with LOW below HIGH (and above 0 for log), or choice:V1,V2."
        )

    def quantile(u: float) -> float:
        if kind == "int":
            return low + int(u * (high - low + 1))
        value = low ** (1 - u) * high**u if kind == "log" else low + u * (high - low)
        return min(max(float(f"{value:.6g}"), low), high)

    return quantile


def _draw(ranges: Sequence[tuple[str, Quantile]], count: int, seed: int) -> list[tuple[Any, ...]]:
    """Distinct draws. Each key has its own stream, so a larger `count` only appends."""
    streams = [(random.Random(f"{seed}/{key}"), quantile) for key, quantile in ranges]
    found: dict[str, tuple[Any, ...]] = {}
    for _ in range(count * _TRIES_PER_DRAW):
        draw = tuple(quantile(stream.random()) for stream, quantile in streams)
        found[repr(draw)] = draw  # A value may be a list, which has no hash.
        if len(found) == count:
            break
    return list(found.values())
