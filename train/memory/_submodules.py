"""Names every call of a submodule and, for a model that marks no sites, makes blocks of them."""

import contextlib
import functools
import inspect
import math
import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import jax
from flax import nnx

from train.memory._isolation import call_as_block, trace_state
from train.memory._sites import Sites

_LABEL = "_snugfit_label"
_LEVELS = 3
"""How deeply blocks nest at most. The survey traces the model once more for each level."""
_ENOUGH_BLOCKS = 16
"""With this many blocks, those inside them are left out."""
_NAMES_PER_LEVEL = 32
"""Beyond this, neighbours share a name and so a choice, which keeps the search short."""

_Path = tuple[Any, ...]


@dataclass(frozen=True)
class _Label:
    """A static attribute, so copies keep it. All are equal, so like modules keep like structure."""

    path: str = field(compare=False)
    block: str | None = field(compare=False)


class _Position(NamedTuple):
    sites: Sites
    trace: Any
    """Blocks are made only under this trace, and so never inside a transform of the model's."""
    label: _Label | None = None


_position: ContextVar[_Position | None] = ContextVar("position", default=None)


@contextlib.contextmanager
def watching(model: nnx.Module, sites: Sites, as_blocks: bool) -> Iterator[None]:
    """Runs the methods of `model`'s submodules under scopes that `layer_in` reads back.

    With `as_blocks`, calls of the larger submodules also go through `sites.block`.
    """
    modules = {path: module for path, module in nnx.iter_modules(model) if path}
    modules = {path: module for path, module in modules.items() if _methods(type(module))}
    blocks = _blocks(modules) if as_blocks else {}
    with contextlib.ExitStack() as stack:
        for cls in {type(module) for module in modules.values()}:
            stack.enter_context(_intercepting(cls))
        for path, module in modules.items():
            vars(module)[_LABEL] = _Label(_name(path), blocks.get(path))
            stack.callback(vars(module).pop, _LABEL, None)
        stack.enter_context(_at(_Position(sites, trace_state())))
        yield


def layer_in(operation_name: str) -> str:
    """The path of the innermost submodule among an operation's scopes, or an empty string."""
    paths = re.findall(r"layer\[([^\]]*)\]", operation_name.partition(";")[0])
    return unquote(paths[-1]) if paths else ""


def callers_in(operation_name: str) -> list[tuple[str, int]]:
    """The lines that called the blocks around an operation, from the innermost outwards.

    JAX's own record of the stack ends where a recomputed block begins.
    """
    places = re.findall(r"caller\[([^\]]*):(\d+)\]", operation_name.partition(";")[0])
    return [(unquote(file), int(line)) for file, line in reversed(places)]


def marks_sites(forward: Callable[[Sites], Callable[..., Any]], *arguments: Any) -> bool:
    """Whether `forward(sites)(*arguments)` uses `sites`. Tracing stops at the first use."""

    class Marked(Exception):
        pass

    class Tripwire(Sites):
        def _trip(self, *args: Any, **kwargs: Any) -> Any:
            raise Marked

        block = map = sum = stream = scan = _trip

    try:
        jax.eval_shape(forward(Tripwire()), *arguments)
    except Marked:
        return True
    return False


def _blocks(modules: dict[_Path, nnx.Module]) -> dict[_Path, str]:
    """The submodules that are worth recomputing, with the names of their blocks."""
    sizes = Counter(path[:end] for path in modules for end in range(1, len(path)))
    # A bare layer of Flax's keeps little but its input, which recomputing would keep too.
    worthy = [p for p, m in modules.items() if callable(m) and (sizes[p] or _is_own(type(m)))]
    inner = Counter(path[:end] for path in worthy for end in range(1, len(path)))
    # To recompute most of a model in one piece brings all its activations back at once.
    chosen = dict.fromkeys(p for p in worthy if inner[p] <= max(2, len(worthy) / 2))
    names: dict[_Path, str] = {}
    for depth in range(_LEVELS):
        level = [p for p in chosen if sum(p[:end] in chosen for end in range(len(p))) == depth]
        if not level or len(names) >= _ENOUGH_BLOCKS:
            break
        size = math.ceil(len(level) / _NAMES_PER_LEVEL)
        for start in range(0, len(level), size):
            group = level[start : start + size]
            ends = dict.fromkeys([_name(group[0]), _name(group[-1])])
            names |= dict.fromkeys(group, " to ".join(ends))
    return names


def _name(path: _Path) -> str:
    return "/".join(map(str, path))


def _is_own(cls: type) -> bool:
    return cls.__module__.partition(".")[0] not in ("flax", "builtins", "collections", "typing")


def _methods(cls: type) -> set[str]:
    """`__call__`, and the public methods that do not come from Flax."""
    return {
        name
        for base in cls.__mro__
        for name in (vars(base) if _is_own(base) else vars(base).keys() & {"__call__"})
        if name == "__call__" or not name.startswith("_")
        if inspect.isfunction(inspect.getattr_static(cls, name))
    }


_lock = threading.Lock()
_watchers: Counter[type] = Counter()
_replaced: dict[type, dict[str, Any]] = {}


@contextlib.contextmanager
def _intercepting(cls: type) -> Iterator[None]:
    """Wraps the methods of a class while anyone watches: Python looks `__call__` up only there."""
    with _lock:
        if not _watchers[cls]:
            _replaced[cls] = {name: vars(cls).get(name) for name in _methods(cls)}
            for name in _replaced[cls]:
                setattr(cls, name, _wrap(getattr(cls, name), may_be_block=name == "__call__"))
        _watchers[cls] += 1
    try:
        yield
    finally:
        with _lock:
            _watchers[cls] -= 1
            if not _watchers[cls]:
                del _watchers[cls]
                for name, method in _replaced.pop(cls).items():
                    if method is None:
                        delattr(cls, name)
                    else:
                        setattr(cls, name, method)


def _wrap(method: Callable[..., Any], may_be_block: bool) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapped(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        label, outer = getattr(module, "__dict__", {}).get(_LABEL), _position.get()
        # The last case is a call of `super()`, or of another of the module's own methods.
        if label is None or outer is None or label is outer.label:
            return method(module, *args, **kwargs)
        inner = outer._replace(label=label)
        with jax.named_scope(f"layer[{quote(label.path)}]"), _at(inner):
            if not (may_be_block and label.block and trace_state() == outer.trace):
                return method(module, *args, **kwargs)

            def inside(*args: Any, **kwargs: Any) -> Any:
                with _at(inner._replace(trace=trace_state())):
                    return method(*args, **kwargs)

            caller = sys._getframe(1)
            with jax.named_scope(f"caller[{quote(caller.f_code.co_filename)}:{caller.f_lineno}]"):
                return call_as_block(outer.sites, label.block, inside, (module, *args), kwargs)

    return wrapped


@contextlib.contextmanager
def _at(position: _Position) -> Iterator[None]:
    token = _position.set(position)
    try:
        yield
    finally:
        _position.reset(token)
