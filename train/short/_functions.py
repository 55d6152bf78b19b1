"""The user's functions, which receive config keys by the names of their parameters."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from train.common._errors import InputError

_Parameter = inspect.Parameter
_POSITIONAL = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)


class Function:
    """It is called with `leading` arguments, and then with the `offered` values that it names.

    If it does not name `main`, that goes to the one parameter which has no value otherwise.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        usage: str,
        offered: Collection[str],
        *,
        leading: int = 0,
        main: str | None = None,
    ) -> None:
        if not callable(function):
            raise InputError(f"Expected a function {usage}, not one {type(function).__name__}.")
        self._function = function
        parameters = _open_parameters(function)
        kinds = [parameter.kind for parameter in parameters]
        given = [parameter for parameter in parameters if parameter.kind in _POSITIONAL][:leading]
        if len(given) < leading and _Parameter.VAR_POSITIONAL not in kinds:
            raise InputError(f"The function has too few parameters. Write it as {usage}.")
        named = [
            parameter
            for parameter in parameters
            if parameter not in given and parameter.kind in (*_POSITIONAL, _Parameter.KEYWORD_ONLY)
        ]
        self.takes = {p.name: p.name for p in named if p.name in offered or p.name == main}
        """By parameter, the name of its value."""
        missing = [p.name for p in named if p.default is p.empty and p.name not in self.takes]
        if main and main not in self.takes and len(missing) == 1:
            self.takes[missing.pop()] = main
        if missing:
            raise InputError(
                f"The parameter {missing[0]!r} of {usage} has no value. Leave it out, or make it "
                f"a config key by giving {missing[0]}=... to make_config."
            )

    def __call__(self, values: Mapping[str, Any], *leading: Any) -> Any:
        return self._function(*leading, **{p: values[name] for p, name in self.takes.items()})


def _open_parameters(function: Any) -> list[inspect.Parameter]:
    """Those that no `functools.partial` has bound."""
    if isinstance(function, functools.partial):
        parameters = _open_parameters(function.func)
        bound = [p.name for p in parameters if p.kind in _POSITIONAL][: len(function.args)]
        return [p for p in parameters if p.name not in (*bound, *function.keywords)]
    if isinstance(function, type):  # NNX's metaclass hides the signature.
        return list(inspect.signature(function.__init__).parameters.values())[1:]  # type: ignore[misc]
    return list(inspect.signature(function).parameters.values())
