"""What `predict` does with the key `n_best`, for captions and translations alike."""

from collections.abc import Callable, Iterable
from typing import Annotated, TypeVar

from pydantic import Field

T = TypeVar("T")

NBest = Annotated[int, Field(ge=1, le=1024)] | None


def beams_and_results(beam_size: int, n_best: int | None) -> tuple[int, int]:
    """Several results take the whole beam, since two sequences of tokens may spell one text."""
    beams = max(beam_size, n_best or 1)
    return beams, beams if (n_best or 1) > 1 else 1


def beam_notes(beam_size: int, n_best: int | None) -> list[str]:
    beams, _ = beams_and_results(beam_size, n_best)
    return [f"n_best={n_best} widens the beam from beam_size={beam_size}."] * (beams > beam_size)


def distinct(ranked: Iterable[T], text: Callable[[T], str], n_best: int | None) -> list[T]:
    """The first of each text, up to `n_best` of them."""
    first: dict[str, T] = {}
    for result in ranked:
        first.setdefault(text(result), result)
    return list(first.values())[: n_best or 1]
