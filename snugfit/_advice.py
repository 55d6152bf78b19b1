"""What a function's arguments hold, and the changes in the user's code that would save memory."""

import collections
from dataclasses import dataclass

from jax.extend.core import Var

from snugfit._donation import pair_in_order
from snugfit._keywords import Place
from snugfit._layout import Layout
from snugfit._program import Program
from snugfit._sizes import format_size

_NOTABLE_SHARE = 0.01
"""A change is worth naming if it saves this much of the arguments and results."""


@dataclass(frozen=True)
class Argument:
    name: str
    size_bytes: int
    overwritten_bytes: int
    """The part that is donated and has a result written over it."""


@dataclass(frozen=True)
class Advice:
    change: str
    saved_bytes: int

    def __str__(self) -> str:
        return f"{self.change} That saves {format_size(self.saved_bytes)}."


def arguments(program: Program, layout: Layout) -> list[Argument]:
    found = [
        Argument(name, _bytes(layout, inputs), _bytes(layout, inputs & set(program.donated)))
        for (_, name), inputs in _inputs_by_argument(program).items()
    ]
    if constants := layout.input_bytes[len(program.origins) :]:
        found.append(Argument("closed-over arrays", sum(constants), 0))
    return found


def advice(program: Program, layout: Layout) -> list[Advice]:
    """The largest saving first."""
    least_bytes = _NOTABLE_SHARE * layout.held_bytes
    found = [*_donations(program, layout), *_unused(program, layout)]
    notable = (each for each in found if each.saved_bytes > least_bytes)
    return sorted(notable, key=lambda each: -each.saved_bytes)


def _donations(program: Program, layout: Layout) -> list[Advice]:
    avals, found = program.jaxpr.in_avals, []
    outputs = dict(list(enumerate(program.jaxpr.out_avals))[len(program.donated) :])
    for (place, name), inputs in _inputs_by_argument(program).items():
        free = inputs - program.offered - program.unchanged
        pairs = pair_in_order({i: avals[i] for i in sorted(free)}, outputs)
        for output in pairs.values():
            del outputs[output]
        keyword = "donate_argnames" if isinstance(place, str) else "donate_argnums"
        change = f"Donate {name}, by adding {place!r} to {keyword}, so that results overwrite it."
        found.append(Advice(change, _bytes(layout, set(pairs))))
    return found


def _unused(program: Program, layout: Layout) -> list[Advice]:
    jaxpr, found = program.jaxpr.jaxpr, []
    atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
    read = {atom for atom in atoms if isinstance(atom, Var)}
    for (_, name), inputs in _inputs_by_argument(program).items():
        unused = {i for i in inputs - set(program.donated) if jaxpr.invars[i] not in read}
        part = name if unused == inputs else f"the part of {name}"
        joint = ", which" if unused == inputs else " that"
        change = f"Leave out and free {part}{joint} the function never reads."
        found.append(Advice(change, _bytes(layout, unused)))
    return found


def _inputs_by_argument(program: Program) -> dict[tuple[Place, str], set[int]]:
    groups = collections.defaultdict(set)
    for i, origin in enumerate(program.origins):
        groups[origin.place, origin.argument].add(i)
    return groups


def _bytes(layout: Layout, inputs: set[int]) -> int:
    return sum(layout.input_bytes[i] for i in inputs)
