"""What the planner chose, in a form that can be stored and replayed."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from snugfit._passes._lever import Lever
from snugfit._search._recipe import Recipe

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class FunctionPlan:
    graph: str
    """The digest of the traced function."""
    recipe: Mapping[str, Any]
    """The settings of the passes, which decide the rewritten program."""
    alternative: int = 0
    levers: tuple[Lever, ...] = field(default=(), compare=False)
    """What the recipe does, for people to read. Replaying does not use them."""
    shardings: Any = field(default=None, compare=False, repr=False)
    """As `Plan.shardings`."""


@dataclass(frozen=True)
class Plan:
    """How each function is run. Give it as `earlier` to get the very same programs again."""

    functions: Mapping[str, FunctionPlan]

    @property
    def levers(self) -> tuple[Lever, ...]:
        """What was rewritten, by source line."""
        return tuple(lever for function in self.functions.values() for lever in function.levers)

    @property
    def shardings(self) -> Any:
        """How the arguments lie, as a pytree like `args`, or like `(args, kwargs)` if need be.

        Static arguments are left out, and an NNX or Equinox object has a list of its arrays'. For
        several functions it is a dict by name. It is None in a plan that was read from JSON.
        """
        found = {name: function.shardings for name, function in self.functions.items()}
        return found if len(found) > 1 else next(iter(found.values()))

    def __str__(self) -> str:
        lines = []
        for name, function in self.functions.items():
            which = f" (alternative {function.alternative})" if function.alternative else ""
            lines.append(f"{name}{which}:" + ("" if function.levers else " runs as written"))
            lines += [f"  {lever}" for lever in function.levers]
        return "\n".join(lines)

    def to_json(self) -> str:
        """The plan as text, with a format version."""
        functions = {}
        for name, each in self.functions.items():
            functions[name] = dataclasses.asdict(dataclasses.replace(each, shardings=None))
            del functions[name]["shardings"]
        return json.dumps({"format_version": _FORMAT_VERSION, "functions": functions}, indent=2)

    @staticmethod
    def from_json(text: str | bytes) -> "Plan":
        """Reads what `to_json` wrote, and raises ValueError for anything else."""
        try:
            stored = json.loads(text)
            if (version := stored["format_version"]) == _FORMAT_VERSION:
                return Plan({name: _read(**each) for name, each in stored["functions"].items()})
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"This is not a plan from Plan.to_json: {error!r}") from None
        raise ValueError(
            f"The plan has format version {version!r}, and this snugfit reads {_FORMAT_VERSION}."
        )


def check_earlier(earlier: Any) -> None:
    if not isinstance(earlier, Plan | None):
        raise ValueError(
            f"earlier must be a Plan, not a {type(earlier).__name__}. Plan.from_json reads one."
        )


def earlier_recipe(earlier: Plan, name: str, graph: str) -> Recipe | None:
    """The recipe that was chosen for this graph, under this name if it had several."""
    entries = sorted(earlier.functions.items(), key=lambda entry: entry[0] != name)
    found = next((function.recipe for _, function in entries if function.graph == graph), None)
    # A version of snugfit with other passes wrote a recipe that cannot be replayed.
    known = {setting.name for setting in dataclasses.fields(Recipe)}
    return Recipe(**found) if found is not None and set(found) <= known else None


def _read(graph: Any, recipe: Any, alternative: Any, levers: Any) -> FunctionPlan:
    whole_numbers = [alternative, *recipe.values()]
    if not isinstance(graph, str) or not all(isinstance(value, int) for value in whole_numbers):
        raise TypeError("a graph must be a string, and a recipe must hold whole numbers")
    return FunctionPlan(graph, recipe, alternative, tuple(Lever(**lever) for lever in levers))
