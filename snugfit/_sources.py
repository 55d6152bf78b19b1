"""Which line of a stack a report names, and how it writes that line."""

import functools
import os
import sysconfig
from collections.abc import Iterable
from pathlib import Path

Frame = tuple[str, int]
"""A file and a line in it."""

HOME = Path(__file__).resolve().parents[1]
"""The folder in which snugfit's packages are installed."""

_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
_FRAMEWORKS = frozenset(
    ("chex", "einops", "equinox", "flax", "haiku", "jax", "jaxtyping", "opt_einsum", "optax")
)
"""A line in one of these is the same for every model, so the line that called it says more."""


def source_line(frames: Iterable[Frame]) -> str:
    """`model.py:32` for the innermost frame that holds a model's code, or an empty string."""
    return next((f"{short_path(real_path(f))}:{line}" for f, line in frames if _in_model(f)), "")


@functools.cache
def real_path(file: str) -> Path:
    return Path(os.path.realpath(file) if os.path.isabs(file) else file)


@functools.cache
def is_installed(file: str) -> bool:
    """Whether the file belongs to Python, to an installed package or to this library."""
    path = real_path(file)
    return (
        path.is_relative_to(HOME / "snugfit")
        or path.is_relative_to(os.path.realpath(sysconfig.get_path("stdlib")))
        or _in_packages(path) is not None
        or file.startswith("<frozen ")
    )


def short_path(file: Path) -> Path:
    """Reports are passed on, so this names no folder above the project's, nor the user's own."""
    return _short_path(file, Path.cwd(), os.path.expanduser("~"))


@functools.cache
def _short_path(file: Path, here: Path, home: str) -> Path:
    if installed := _in_packages(file):
        return installed
    in_project = here.parent != here and here not in Path(home).parents
    roots = [here] * in_project + [HOME]
    return next((file.relative_to(r) for r in roots if file.is_relative_to(r)), Path(file.name))


@functools.cache
def _in_model(file: str) -> bool:
    installed = _in_packages(real_path(file))
    if installed is None:
        return not is_installed(file)
    return installed.parts[0] not in (*_FRAMEWORKS, "snugfit")


def _in_packages(path: Path) -> Path | None:
    """The path below the folder of installed packages, if it lies there."""
    folder = next((parent for parent in path.parents if parent.name in _PACKAGE_FOLDERS), None)
    return path.relative_to(folder) if folder else None
