"""The temporaries at a program's peak, each with the layer and the line of a task that made it."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

from snugfit._sources import HOME, Frame, is_installed, real_path, short_path
from snugfit._xla import _buffers
from train.memory._submodules import callers_in, layer_in

_ENGINE = Path(__file__).resolve().parents[1]


def _locate(stack: Iterator[Frame], scopes: str) -> tuple[str, str]:
    """The line is the innermost of a model or task, as opposed to a library or the engine."""
    traced = itertools.takewhile(lambda frame: not _starts_trace(frame[0]), stack)
    lines = (
        f"{short_path(real_path(file))}:{line}"
        for file, line in [*traced, *callers_in(scopes)]
        if _holds_model(file)
    )
    return layer_in(scopes), next(lines, "")


peak_buffers = functools.partial(_buffers.peak_buffers, locate=_locate)


def _starts_trace(file: str) -> bool:
    """Whether frames further out can only be those of the script that started the run."""
    path = real_path(file)
    return path.parent == _ENGINE or path == _ENGINE / "memory" / "_analysis.py"


@functools.cache
def _holds_model(file: str) -> bool:
    path = real_path(file)
    if any(path.is_relative_to(HOME / package) for package in ("models", "configs")):
        return True
    return not (path.is_relative_to(_ENGINE) or is_installed(file))
