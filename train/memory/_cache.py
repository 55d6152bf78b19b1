"""What planning keeps on disk: executables, and the memory analysis of every plan it tried."""

import contextlib
import hashlib
import importlib.metadata
import os
import re
import site
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from pydantic import TypeAdapter
from pydantic_core import to_json

from train._cache_folder import cache_folder
from train._config import Config, config_values
from train._files import write_text
from train._sizes import GIB
from train.memory._device import Device
from train.memory._plan import Layout

_FORMAT_VERSION = 2
_JAX_CACHE_FAULT = "Error (reading|writing) persistent compilation cache"
_NOT_COMPILED_IN = ("seed", "checkpoint_every", "eval_every", "keep_checkpoints")


def cache_executables() -> None:
    """Turns JAX's own cache on, unless the user has placed it elsewhere."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "executables"))
        jax.config.update("jax_compilation_cache_max_size", 2 * GIB)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@contextlib.contextmanager
def mending_executables() -> Iterator[None]:
    """JAX compiles anew if an entry is damaged, but never replaces it, and warns every time."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _JAX_CACHE_FAULT)
        yield
    folder = cache_folder() / "executables"
    ours = jax.config.values["jax_compilation_cache_dir"] == str(folder)
    for warning in caught:
        if ours and re.match(_JAX_CACHE_FAULT, str(warning.message)):
            for entry in folder.glob("*-*"):  # The warning does not say which.
                with contextlib.suppress(OSError):
                    entry.unlink()
        else:
            warnings.showwarning(
                warning.message, warning.category, warning.filename, warning.lineno
            )


class AnalysisCache:
    """Remembers analyses by config, source code, library versions and device.

    It only saves compilations during the search: what runs is always analysed afresh. Code that
    has no file, as in a notebook, cannot be recognised again and is remembered in memory only.
    """

    def __init__(self, config: Config, task: object, device: Device, layout: Layout) -> None:
        self._known: dict[str, Any] = {}
        self._folder = None
        if sources := _sources([AnalysisCache, type(config), type(task)]):
            values = {k: v for k, v in config_values(config).items() if k not in _NOT_COMPILED_IN}
            versions = [importlib.metadata.version(n) for n in ("jaxlib", "flax", "optax")]
            machine = (
                device.name,
                device.card,
                layout,
                os.cpu_count(),
                os.environ.get("XLA_FLAGS"),
            )
            code = sorted(_digest(path.read_bytes()) for path in sources)
            key = _digest((type(config).__qualname__, values, versions, machine, code))
            self._folder = cache_folder() / f"analyses-{_FORMAT_VERSION}" / key

    def get(self, key: Any, kind: Any) -> Any:
        """None if the entry is absent, or damaged so that it is not of the type `kind`."""
        name = _digest(key)
        if name not in self._known and self._folder is not None:
            with contextlib.suppress(OSError, ValueError):
                self._known[name] = TypeAdapter(kind).validate_json(
                    (self._folder / name).read_text()
                )
        return self._known.get(name)

    def put(self, key: Any, value: Any) -> None:
        name = _digest(key)
        self._known[name] = value
        if self._folder is not None:
            with contextlib.suppress(OSError):  # Without a cache, planning is only slower.
                write_text(self._folder / name, to_json(value).decode())


def _sources(classes: list[type]) -> set[Path]:
    """The files of these classes' packages, and of every loaded module that is not a library."""
    files: set[Path] = set()
    for cls in classes:
        file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        if "<locals>" in cls.__qualname__ or not file:
            return set()
        files.add(Path(file))
        for folder in getattr(sys.modules.get(cls.__module__.partition(".")[0]), "__path__", ()):
            files.update(Path(folder).rglob("*.py"))
    libraries = (sys.prefix + os.sep, sys.base_prefix + os.sep, site.getusersitepackages())
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if file and file.endswith(".py") and not file.startswith(libraries):
            files.add(Path(file))
    return {path.resolve() for path in files if path.is_file()}


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
