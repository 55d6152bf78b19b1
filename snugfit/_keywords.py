"""The keywords of `jax.jit`: which arguments are static or donated, and where they lie."""

import inspect
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import jax

Place = int | str
"""The position or the keyword by which an argument was passed."""

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Arguments(NamedTuple):
    """The arguments of one call, with the static ones set aside."""

    dynamic: tuple[tuple[Any, ...], dict[str, Any]]
    static: tuple[tuple[Place, type, Hashable], ...]
    """The type tells 1 from 1.0 and True, which are equal but trace differently."""

    def positions(self) -> list[int]:
        """Where each dynamic positional argument stands among all of them."""
        taken = {place for place, _, _ in self.static if isinstance(place, int)}
        return [i for i in range(len(self.dynamic[0]) + len(taken)) if i not in taken]

    def call(self, function: Callable[..., Any]) -> Any:
        args, kwargs = list(self.dynamic[0]), dict(self.dynamic[1])
        for place, _, value in self.static:
            if isinstance(place, int):
                args.insert(place, value)
            else:
                kwargs[place] = value
        return function(*args, **kwargs)


class Keywords:
    """A function with its keywords, checked."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        in_shardings: Any = None,
        out_shardings: Any = None,
        static_argnums: int | Iterable[int] | None = None,
        static_argnames: str | Iterable[str] | None = None,
        donate_argnums: int | Iterable[int] | None = None,
        donate_argnames: str | Iterable[str] | None = None,
        keep_unused: bool = False,
        device: Any = None,
        backend: str | None = None,
        inline: Any = False,
        compiler_options: Mapping[str, Any] | None = None,
    ) -> None:
        # Unused arguments take memory, so they are always kept. Nothing is ever inlined.
        del keep_unused, inline
        if not callable(function):
            raise ValueError(f"The function must be callable, not {function!r}.")
        if not isinstance(compiler_options, Mapping | None):
            raise ValueError(f"compiler_options must be a dict, not {compiler_options!r}.")
        if not isinstance(device, jax.Device | None):
            raise ValueError(f"device must be one of jax.devices(), not {device!r}.")
        if device is not None and backend is not None:
            raise ValueError("Give either device or backend, not both.")
        self.function = function
        self.name: str = getattr(getattr(function, "func", function), "__name__", "function")
        self.in_shardings, self.out_shardings = in_shardings, out_shardings
        self.device, self.backend = device, backend
        self.compiler_options = dict(compiler_options or {})
        self._parameters = _parameters(function)
        self._positional = [p.name for p in self._parameters or () if p.kind in _POSITIONAL]
        self._static = self._places("static", static_argnums, static_argnames)
        self._donated = self._places("donate", donate_argnums, donate_argnames)
        if both := self._static & self._donated:
            name = self.argument_name(next(iter(both)))
            raise ValueError(f"The argument {name} cannot be both static and donated.")

    def split(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        if not self._static:
            return Arguments((args, kwargs), ())
        places: list[tuple[Place, Any]] = [*enumerate(args), *sorted(kwargs.items())]
        static = {p: value for p, value in places if _among(p, len(args), self._static)}
        for place, value in static.items():
            if not is_hashable(value):
                raise ValueError(
                    f"The static argument {self.argument_name(place)} must be hashable, "
                    f"and a {type(value).__name__} is not."
                )
        dynamic_args = tuple(value for i, value in enumerate(args) if i not in static)
        dynamic_kwargs = {name: value for name, value in kwargs.items() if name not in static}
        typed = tuple((place, type(value), value) for place, value in static.items())
        return Arguments((dynamic_args, dynamic_kwargs), typed)

    def is_static(self, name: str) -> bool:
        return name in self._static

    def is_donated(self, place: Place, positional_count: int) -> bool:
        return _among(place, positional_count, self._donated)

    def argument_name(self, place: Place) -> str:
        if isinstance(place, str):
            return place
        return self._positional[place] if 0 <= place < len(self._positional) else f"args[{place}]"

    def _places(self, prefix: str, numbers: Any, names: Any) -> frozenset[Place]:
        """As in JAX, numbers imply names and names imply numbers, unless both are given."""
        found_numbers = self._numbers(f"{prefix}_argnums", numbers)
        found_names = self._names(f"{prefix}_argnames", names)
        either = [
            (i, parameter.name)
            for i, parameter in enumerate(self._parameters or ())
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        ]
        if names is None:
            found_names = {name for i, name in either if i in found_numbers}
        elif numbers is None:
            found_numbers = {i for i, name in either if name in found_names}
        return frozenset(found_numbers | found_names)

    def _numbers(self, keyword: str, given: Any) -> set[int]:
        several = given if isinstance(given, Iterable) else () if given is None else (given,)
        try:
            numbers = set(map(operator.index, several))
        except TypeError:
            raise ValueError(f"{keyword} must be one or more integers, not {given!r}.") from None
        count = len(self._positional)
        if not self._accepts(inspect.Parameter.VAR_POSITIONAL) and not all(
            -count <= number < count for number in numbers
        ):
            raise ValueError(
                f"{keyword}={given!r} is out of range: {self.name} takes {count} by position."
            )
        return numbers

    def _names(self, keyword: str, given: Any) -> set[str]:
        single = isinstance(given, str) or not isinstance(given, Iterable)
        names = [] if given is None else [given] if single else list(given)
        if not all(isinstance(name, str) for name in names):
            raise ValueError(f"{keyword} must be one or more strings, not {given!r}.")
        if not self._accepts(inspect.Parameter.VAR_KEYWORD):
            known = {parameter.name for parameter in self._parameters or ()}
            if unknown := sorted(set(names) - known):
                raise ValueError(f"{keyword} has {unknown[0]!r}, which {self.name} does not take.")
        return set(names)

    def _accepts(self, kind: Any) -> bool:
        return self._parameters is None or any(p.kind is kind for p in self._parameters)


def is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _among(place: Place, positional_count: int, places: frozenset[Place]) -> bool:
    return place in places or (isinstance(place, int) and place - positional_count in places)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter] | None:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        return None
