"""What planning keeps on disk: executables, and the memory analysis of every plan it tried."""

import contextlib
import importlib.metadata
import os
import re
import warnings
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import jax
from jax._src import compilation_cache
from pydantic import TypeAdapter
from pydantic_core import to_json

from snugfit._cache_folder import cache_folder
from snugfit._digest import digest
from train.common._files import write_text
from train.common._sizes import GIB
from train.memory._device import Device

T = TypeVar("T")

_FORMAT_VERSION = 4
_JAX_CACHE_FAULT = "Error (reading|writing) persistent compilation cache"


def cache_executables() -> None:
    """Turns JAX's own cache on, unless the user has placed it elsewhere."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "executables"))
        jax.config.update("jax_compilation_cache_max_size", 2 * GIB)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        # Where Zstandard is installed, jax 0.10 uses it without a checksum. Zlib always has one.
        vars(compilation_cache).update(zstd=None, zstandard=None)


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
    """What is known of the programs of one run, under one layout.

    Entries on disk are shared by all runs with the same compiler and device, so their keys or
    values must hold the `digest` of a program. Each has a checksum over its key and its value.
    """

    def __init__(self, device: Device) -> None:
        self._known: dict[Hashable, Any] = {}
        compiler = (
            [importlib.metadata.version(name) for name in ("jax", "jaxlib")],
            device.members[0].client.platform_version,
            (device.name, device.card, device.count, os.cpu_count()),
            device.compiler_options(),
            os.environ.get("XLA_FLAGS"),
        )
        self._folder = cache_folder() / f"analyses-{_FORMAT_VERSION}" / digest(repr(compiler))

    def get(self, key: Any, kind: Any) -> Any:
        """None if the entry is absent or damaged."""
        name = digest(repr(key))
        if name not in self._known:
            with contextlib.suppress(OSError, ValueError):
                checksum, _, text = (self._folder / name).read_text("utf-8").partition("\n")
                if checksum == digest(name + text):
                    self._known[name] = TypeAdapter(kind).validate_json(text)
        return self._known.get(name)

    def put(self, key: Any, value: Any) -> None:
        name = digest(repr(key))
        if self._known.get(name) != value:
            self._known[name] = value
            # Without a cache, planning is only slower. A file's name may not be valid text.
            with contextlib.suppress(OSError, ValueError):
                text = to_json(value).decode()
                write_text(self._folder / name, f"{digest(name + text)}\n{text}")

    def once(self, key: tuple[Hashable, ...], find: Callable[[], T]) -> T:
        """`find()`, remembered in memory only. So `key` may know a program by its name."""
        if key not in self._known:
            self._known[key] = find()
        found: T = self._known[key]
        return found
