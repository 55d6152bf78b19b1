"""`snugfit.jit`."""

import functools
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Generic, ParamSpec, TypeVar, overload

from snugfit._compat_calls import setting
from snugfit._compiler import Compiler
from snugfit._executable import Executable, Lowered
from snugfit._keywords import Keywords
from snugfit._limit import Size, check_limit, resolve_limit
from snugfit._placement import check_devices, is_on_host, lies_in
from snugfit._plan import Plan, check_earlier
from snugfit._planner import Planner
from snugfit._process import release_freed_memory
from snugfit._program import trace
from snugfit._pytrees import Boundary
from snugfit._report import Report
from snugfit._signature import Call
from snugfit._xla._cards import Card, find_card

P = ParamSpec("P")
R = TypeVar("R")


class _Entry:
    """What is known about one signature, with its arguments placed in one way."""

    def __init__(self, planner: Planner, call: Call) -> None:
        self.planner, self.report = planner, Report(planner)
        self._placement, self._placed = call.placement(), _placed(call)

    def serves(self, call: Call) -> bool:
        """Whether the arguments lie as they did, or as the plan has since put them."""
        placement, placed = call.placement(), _placed(call)
        if (placement, placed) == (self._placement, self._placed):
            return True
        layout = self.planner.layout
        if not layout.is_chosen or placement.devices != self._placement.devices:
            return False
        if call.card:  # Its layout is of devices that are not here.
            return False
        kept = all(placed.get(i) == sharding for i, sharding in self._placed.items())
        return kept and all(lies_in(call.arrays[i], layout.inputs[i]) for i in placed)

    @functools.cached_property
    def executable(self) -> Executable:
        executable = Executable(self.planner, self.report)
        release_freed_memory()
        return executable


def _placed(call: Call) -> dict[int, Any]:
    """The shardings that say more than which one device an argument is on."""
    numbered = enumerate(call.shardings)
    return {i: own for i, own in numbered if own and (own.num_devices > 1 or is_on_host(own))}


class Jitted(Generic[P, R]):
    """A function that plans once for each signature, and then runs within its limit."""

    def __init__(
        self,
        keywords: Keywords,
        memory_limit: Size | None,
        devices: int | None,
        earlier: Plan | None,
    ) -> None:
        functools.update_wrapper(self, keywords.function, updated=())
        self._keywords, self._memory_limit, self._earlier = keywords, memory_limit, earlier
        self._devices = devices
        self._entries: dict[Hashable, list[_Entry]] = {}
        self._executables: dict[Hashable, Executable] = {}
        self._planning = threading.RLock()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if setting("disable_jit"):
            return self._keywords.function(*args, **kwargs)
        with Boundary() as boundary:
            call = Call(self._keywords, self._keywords.split(args, kwargs), boundary, self._devices)
            try:
                executable = self._executables.get(key := call.quick_key())
            except TypeError:
                call.check_hashable()
                raise
            if executable is None:
                call.check_concrete()
                with self._planning:
                    executable = self._executables[key] = self._entry(call).executable
            return executable.run(call.arrays, boundary)

    def report(self, /, *args: Any, **kwargs: Any) -> Report:
        """Plans for these arrays or `jax.ShapeDtypeStruct`s, and allocates nothing.

        With `target="t4"` or `target="ampere:8GiB"`, it plans for a GPU that is not here. A
        `target` that is no string, or that is a static argument, goes to the function.
        """
        named = isinstance(kwargs.get("target"), str) and not self._keywords.is_static("target")
        card = find_card(kwargs.pop("target")) if named else None
        return self._entry_for(args, kwargs, card).report

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """The planned program for these arrays or shapes. It raises if none fits.

        It has `.as_text()` and `.compile()`. The compiled program is called without the static
        arguments, and has `.memory_analysis()` and `.report`.
        """
        entry = self._entry_for(args, kwargs)
        return Lowered(entry.planner, entry.executable)

    def clear_cache(self) -> None:
        """Forgets the plans that are in memory. Those on disk stay."""
        self._entries.clear()
        self._executables.clear()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __repr__(self) -> str:
        return f"snugfit.jit({self._keywords.name}, memory_limit={self._memory_limit!r})"

    def _entry_for(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], card: Card | None = None
    ) -> _Entry:
        with self._planning, Boundary() as boundary:
            arguments = self._keywords.split(args, kwargs)
            return self._entry(Call(self._keywords, arguments, boundary, self._devices, card))

    def _entry(self, call: Call) -> _Entry:
        call.check_hashable()
        entries = self._entries.setdefault(call.signature(), [])
        entry = next((each for each in reversed(entries) if each.serves(call)), None)
        # More memory may be free now than when the function was refused.
        if entry is None or (entry.planner.limit.is_default and not entry.planner.fits):
            program = trace(call)
            arrays = [*call.arrays, *program.constants]
            limit = resolve_limit(self._memory_limit, program.placement, arrays)
            planner = Planner(self._keywords.name, Compiler(program), limit, self._earlier)
            planner.fits  # noqa: B018 (It plans now, so that any error is raised here.)
            entries.append(entry := _Entry(planner, call))
        return entry


class _Method:
    """A jitted function that is bound to an instance, which is its argument 0."""

    def __init__(self, jitted: Jitted[..., Any], instance: Any) -> None:
        self.__func__, self.__self__, self.__doc__ = jitted, instance, jitted.__doc__
        self.report = functools.partial(jitted.report, instance)
        self.lower = functools.partial(jitted.lower, instance)
        self.clear_cache = jitted.clear_cache

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)


@overload
def jit(
    fun: Callable[P, R], /, *, memory_limit: Size | None = None, **keywords: Any
) -> Jitted[P, R]: ...


@overload
def jit(
    *, memory_limit: Size | None = None, **keywords: Any
) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...


def jit(  # type: ignore[misc]
    fun: Callable[..., Any] | None = None,
    /,
    *,
    memory_limit: Size | None = None,
    devices: int | None = None,
    earlier: Plan | None = None,
    in_shardings: Any = None,
    out_shardings: Any = None,
    static_argnums: int | Iterable[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Iterable[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    keep_unused: bool = False,
    device: Any = None,
    backend: str | None = None,
    inline: bool = False,
    compiler_options: Mapping[str, Any] | None = None,
) -> Any:
    """Compiles a function as `jax.jit` does, rewritten so that it runs within a memory limit.

        step = snugfit.jit(step, memory_limit="2GiB", donate_argnums=(0, 1))
        loss, params, state = step(params, state, batch)
        print(step.report(params, state, batch))

    The results are those of `jax.jit`, to float32 rounding. NNX objects among the arguments are
    updated in place. A call that cannot fit raises `DoesNotFitError` before it allocates anything.
    Without `fun`, this returns a decorator.

    Args:
        fun: Any function that JAX can trace.
        memory_limit: A size such as "2GiB", "1.4GB" or "80%", or a number of bytes. It bounds the
            arguments, results and temporaries together. The default is what the device has free,
            plus the arguments that are on it already.
        devices: The number of devices, over which the arguments that you have not placed are
            spread. The limit holds for each.
        earlier: A plan to replay, wherever the function is the same and it still fits.
        compiler_options: Added to snugfit's own, which they override.

    The other keywords are those of `jax.jit`. `keep_unused` and `inline` have no effect: an unused
    argument takes memory, so it is always counted.
    """
    check_limit(memory_limit)
    check_devices(devices)
    check_earlier(earlier)

    def decorate(function: Callable[P, R]) -> Jitted[P, R]:
        keywords = Keywords(
            function,
            in_shardings=in_shardings,
            out_shardings=out_shardings,
            static_argnums=static_argnums,
            static_argnames=static_argnames,
            donate_argnums=donate_argnums,
            donate_argnames=donate_argnames,
            keep_unused=keep_unused,
            device=device,
            backend=backend,
            inline=inline,
            compiler_options=compiler_options,
        )
        return Jitted(keywords, memory_limit, devices, earlier)

    return decorate if fun is None else decorate(fun)
