"""Data is known by its content: digests of whole splits, and of the examples that a run learnt."""

import base64
import contextlib
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from train.common._errors import InputError
from train.task._task import Data, Examples

T = TypeVar("T")

_SAMPLED = 100
_REMEMBERED = 2**16
_REMEMBERED_BY_READING = 256
"""Fewer are remembered where a split has no `digest`, because reading one may be slow."""
_SURE_MATCHES = 3


def fingerprint(data: Data) -> str | None:
    """Of `train`, as `METHOD:DIGEST`, or None for examples that differ at each reading."""
    return _sampled(data.train) if data.fingerprint is None else f"task:{data.fingerprint}"


def validation_fingerprint(data: Data) -> str | None:
    examples = data.validation
    if not hasattr(examples, "digest"):
        return (found := _sampled(examples)) and f"{found}:{len(examples)}"
    digest = hashlib.sha256()
    for index in range(len(examples)):
        digest.update(f"{examples.digest(index)}\n".encode())
    return f"task:{digest.hexdigest()[:16]}"


def differ(before: str | None, now: str | None) -> bool:
    """Digests by different methods say nothing about each other."""
    if before is None or now is None:
        return False
    return before.partition(":")[0] == now.partition(":")[0] and before != now


def agree(before: str | None, now: str | None) -> bool:
    return before is not None and before == now


def find_data(
    places: Sequence[Any],
    trained: str | None,
    open_at: Callable[[Any], T],
    data_of: Callable[[T], Data],
) -> tuple[Any, T]:
    """Opens the first place that still has the `trained` fingerprint, or else the last."""
    *earlier, last = places or [None]
    for place in earlier:
        with contextlib.suppress(InputError):
            if not differ(trained, fingerprint(data_of(opened := open_at(place)))):
                return place, opened
    return last, open_at(last)


@dataclass(frozen=True)
class TrainedOn:
    """Digests of training examples, by which `eval` tells them from held-out ones."""

    digests: str = ""
    """Eight bytes each, in Base64."""
    share: float = 1.0
    """Of all training examples. A large set is remembered by evenly spaced ones."""

    @staticmethod
    def of(examples: Examples) -> "TrainedOn":
        most = _REMEMBERED if hasattr(examples, "digest") else _REMEMBERED_BY_READING
        indices = _spaced(len(examples), most)
        try:
            numbers = np.fromiter((_number(examples, index) for index in indices), "<u8")
        except InputError:  # Training names the file when it gets there.
            return TrainedOn()
        return TrainedOn(_encoded(numbers[numbers > 0]), len(indices) / len(examples))

    def __or__(self, other: "TrainedOn") -> "TrainedOn":
        numbers = np.concatenate([self._numbers(), other._numbers()])
        return TrainedOn(_encoded(numbers), min(self.share, other.share))

    def count_in(self, examples: Examples) -> int:
        """How many of `examples` were trained on. It is an estimate where `share` is below 1."""
        if not self.digests:
            return 0
        numbers = np.fromiter((_number(examples, i) for i in range(len(examples))), "<u8")
        matches = int(np.isin(numbers, self._numbers()).sum())
        if matches < _SURE_MATCHES:  # One chance duplicate must not stand for thousands.
            return matches
        return round(min(len(examples), matches / max(self.share, 1e-12)))

    def _numbers(self) -> np.ndarray:
        try:
            return np.frombuffer(base64.b64decode(self.digests), "<u8")
        except ValueError:
            raise InputError("The digests of the training examples are damaged.") from None


def _encoded(numbers: np.ndarray) -> str:
    return base64.b64encode(np.unique(numbers).tobytes()).decode()


def _number(examples: Examples, index: int) -> int:
    """0 for an example that shows no content, such as a function."""
    if hasattr(examples, "digest"):
        content = str(examples.digest(index)).encode()
    else:
        content = _content(examples[index])
    return int.from_bytes(hashlib.sha256(content).digest()[:8]) if content else 0


def _sampled(examples: Examples) -> str | None:
    def digest() -> str:
        found = hashlib.sha256()
        for index in _spaced(len(examples), _SAMPLED):
            found.update(_content(examples[index]))
        return found.hexdigest()[:16]

    try:
        first, second = digest(), digest()
    except InputError:  # Training names the file when it gets there.
        return None
    return f"sample:{first}" if first == second else None


def _spaced(length: int, most: int) -> list[int]:
    return list(np.linspace(0, length - 1, min(most, length)).round().astype(int).tolist())


def _content(example: Any) -> bytes:
    parts = []
    for leaf in jax.tree.leaves(example):
        if isinstance(leaf, str | bytes | int | float):
            parts.append(ascii(leaf).encode())
        elif hasattr(leaf, "__array__") and not (values := np.asarray(leaf)).dtype.hasobject:
            parts.append(values.tobytes())
    return b"".join(parts)
