"""Runs a function of the model on a list of arrays, a batch at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from train.common._errors import InputError
from train.short._shapes import batch_of, shapes_of
from train.task._batches import describe, stack
from train.task._examples import as_arrays
from train.task._task import Batch, Context, Predictor, Program, Run

_MOST_SHAPES = 64


def predictor_of(
    function: Callable[[Any, Batch, Context], Any], inputs: Sequence[Any], batch_size: int
) -> Predictor:
    """Inputs of one shape share their batches, and each shape is a program."""
    arrays = [as_arrays(each, f"Input {place}") for place, each in enumerate(inputs)]
    groups: dict[str, list[int]] = {}
    for place, each in enumerate(arrays):
        groups.setdefault(f"predict {describe(each)}", []).append(place)
    if len(groups) > _MOST_SHAPES:
        raise InputError(
            f"The inputs have {len(groups)} shapes, and each is a program to compile. Pad them to "
            f"at most {_MOST_SHAPES}."
        )
    # Powers of two, so that lists of many lengths share a few plans.
    sizes = {n: min(batch_size, 1 << (len(at) - 1).bit_length()) for n, at in groups.items()}

    def results(run: Run) -> list[Any]:
        found: list[Any] = [None] * len(arrays)
        for name, places in groups.items():
            size = sizes[name]
            for start in range(0, len(places), size):
                rows = [arrays[place] for place in places[start : start + size]]
                outputs = run(name, stack(rows + rows[-1:] * (size - len(rows))))
                if any(leaf.shape[:1] != (size,) for leaf in jax.tree.leaves(outputs)):
                    raise InputError(
                        f"For {size} inputs the model gave {describe(outputs)}. Give make_config a "
                        "predict(model, inputs) that returns one row for each input."
                    )
                for row, place in enumerate(places[start : start + size]):
                    found[place] = jax.tree.map(lambda x, row=row: x[row], outputs)
        return found

    programs = [
        Program(name, function, batch_of(shapes_of(arrays[places[0]]), sizes[name]))
        for name, places in groups.items()
    ]
    return Predictor(programs, results)
