"""Runs every call of a submodule under its path, so that a report can name a buffer's layer."""

import contextlib
import inspect
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from flax import nnx

from train.task._sites import layer_scope

_LABEL = "_snugfit_label"


@dataclass(frozen=True)
class _Label:
    """A static attribute, so copies keep it. All are equal, so like modules keep like structure."""

    path: str = field(compare=False)


class _Scoped:
    """A method that runs under its module's scope. It leaves no frame of its own in a stack."""

    def __init__(self, method: Any) -> None:
        self.method = method

    def __get__(self, module: Any, owner: Any = None) -> Any:
        bound, label = (
            self.method.__get__(module, owner),
            getattr(module, "__dict__", {}).get(_LABEL),
        )
        return layer_scope(label.path)(bound) if isinstance(label, _Label) else bound


@contextlib.contextmanager
def naming_layers(model: nnx.Module) -> Iterator[None]:
    modules = {path: module for path, module in nnx.iter_modules(model) if path}
    modules = {path: module for path, module in modules.items() if _methods(type(module))}
    with contextlib.ExitStack() as stack:
        for cls in {type(module) for module in modules.values()}:
            stack.enter_context(_intercepting(cls))
        for path, module in modules.items():
            vars(module)[_LABEL] = _Label("/".join(map(str, path)))
            stack.callback(vars(module).pop, _LABEL, None)
        yield


def _methods(cls: type) -> set[str]:
    """`__call__`, and the public methods that do not come from Flax."""
    return {
        name
        for base in cls.__mro__
        for name in (vars(base) if _is_own(base) else vars(base).keys() & {"__call__"})
        if name == "__call__" or not name.startswith("_")
        if inspect.isfunction(_unwrapped(cls, name))
    }


def _unwrapped(cls: type, name: str) -> Any:
    found = inspect.getattr_static(cls, name)
    return found.method if isinstance(found, _Scoped) else found


def _is_own(cls: type) -> bool:
    return cls.__module__.partition(".")[0] not in ("flax", "builtins", "collections", "typing")


_lock = threading.Lock()
_users: Counter[type] = Counter()
_replaced: dict[type, dict[str, Any]] = {}


@contextlib.contextmanager
def _intercepting(cls: type) -> Iterator[None]:
    """Wraps the methods of a class for a while, since Python looks `__call__` up only there."""
    with _lock:
        if not _users[cls]:
            _replaced[cls] = {name: vars(cls).get(name) for name in _methods(cls)}
            for name in _replaced[cls]:
                setattr(cls, name, _Scoped(_unwrapped(cls, name)))
        _users[cls] += 1
    try:
        yield
    finally:
        with _lock:
            _users[cls] -= 1
            if not _users[cls]:
                del _users[cls]
                for name, method in _replaced.pop(cls).items():
                    if method is None:
                        delattr(cls, name)
                    else:
                        setattr(cls, name, method)
