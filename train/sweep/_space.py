"""From `--grid` and `--random` to the values of each trial."""

import itertools
import math
import random
from collections.abc import Callable, Sequence
from typing import Any

from train.common._errors import InputError

MAX_TRIALS = 1000
_DEFAULT_DRAWS = 10
_TRIES_PER_DRAW = 50

Point = dict[str, Any]
Quantile = Callable[[float], Any]
"""Maps a uniform number in [0, 1) to a value."""


def points(
    grids: Sequence[str], randoms: Sequence[str], draws: int | None, seed: int
) -> list[Point]:
    """Every combination of the grids, with each of the random draws."""
    axes = [_split("--grid", text, "V1,V2") for text in grids]
    ranges = [_split("--random", text, "log:LOW:HIGH") for text in randoms]
    keys = [key for key, _ in axes + ranges]
    if not keys:
        raise InputError("A sweep needs --grid KEY=V1,V2 or --random KEY=log:LOW:HIGH.")
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise InputError(f"The key {twice[0]!r} is swept twice. Give all its values in one flag.")
    if draws is not None and not ranges:
        raise InputError("--trials counts random draws. Add --random, or leave it out.")
    if draws is None:
        draws = _DEFAULT_DRAWS if ranges else 1
    if draws < 1:
        raise InputError(f"--trials must be at least 1, not {draws}.")
    values = [_values(key, text) for key, text in axes]
    if (size := draws * math.prod(map(len, values))) > MAX_TRIALS:
        raise InputError(
            f"This sweep has {size:,} trials, and the most is {MAX_TRIALS:,}. "
            "Use fewer values, or --random with fewer --trials."
        )
    drawn = _draw([(key, _quantile(key, text)) for key, text in ranges], draws, seed)
    return [
        dict(zip(keys, (*fixed, *draw), strict=True))
        for draw in drawn
        for fixed in itertools.product(*values)
    ]


def _split(flag: str, text: str, example: str) -> tuple[str, str]:
    key, equals, rest = text.partition("=")
    if not key or not equals:
        raise InputError(f"Cannot read {flag} {text!r}. Write it as KEY={example}.")
    return key.strip().removeprefix("config."), rest


def _values(key: str, text: str) -> list[str]:
    values = [value.strip() for value in text.split(",")]
    if not all(values):
        raise InputError(f"The key {key!r} has an empty value in {text!r}. Write it as V1,V2.")
    return values


def _quantile(key: str, text: str) -> Quantile:
    kind, _, rest = text.partition(":")
    if kind == "choice":
        values = _values(key, rest)
        return lambda u: values[int(u * len(values))]
    try:
        low, high = map(int if kind == "int" else float, rest.split(":"))
        valid = low < high and math.isfinite(high - low) and (kind != "log" or low > 0)
    except (ValueError, OverflowError):
        valid = False
    if not valid or kind not in ("log", "uniform", "int"):
        raise InputError(
            f"Cannot read --random {key}={text}. Write uniform:LOW:HIGH, int:LOW:HIGH or "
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
    found: dict[tuple[Any, ...], None] = {}
    for _ in range(count * _TRIES_PER_DRAW):
        found[tuple(quantile(stream.random()) for stream, quantile in streams)] = None
        if len(found) == count:
            break
    return list(found)
