"""Atomic Orbax checkpoints, saved and restored a few arrays at a time. See docs/workdir.md."""

import contextlib
import dataclasses
import functools
import logging
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from orbax.checkpoint import v1 as ocp

from snugfit.machine import is_out_of_memory, release_memory
from train.common._console import say
from train.common._errors import DivergedError, InputError, NewerFormatError
from train.common._formats import Format
from train.common._sizes import MIB
from train.runtime._processes import from_all
from train.step._model import Variables, by_path
from train.step._step import State
from train.workdir._step_folders import StepFolders

CHECKPOINT_BUFFER_BYTES = 8 * MIB
"""How much of a checkpoint is read or written at once, unless one array is larger."""


def _list_true_shapes(position: dict[str, Any]) -> dict[str, Any]:
    """Version 1 stored no array with padding."""
    return position | {"true_shapes": {}}


_POSITION_FORMAT = Format(_list_true_shapes)


@dataclass(frozen=True)
class Position:
    """With the seed, this fixes the schedule, the random state and the place in the data."""

    step: int = 0
    examples_seen: int = 0


class Checkpoints:
    """The checkpoints of one workdir. Only `save` and `set_aside_damaged` change the folder."""

    def __init__(self, folder: Path) -> None:
        self._folders = StepFolders(folder)
        self._faults: dict[int, str | None] = {}

    def latest_step(self) -> int | None:
        return max(self._folders.steps(), default=None)

    def sound_step(
        self, *, required: bool = True, held: contextlib.ExitStack | None = None
    ) -> int | None:
        """The newest that is not damaged. If there are some, one is `required` to be sound.

        A run that is under way keeps that step until `held` closes.
        """
        known, sound = set(self._faults), None
        waiting = list(steps := self._folders.steps())
        while waiting and sound is None:
            step = waiting.pop(0)
            with contextlib.ExitStack() as holding:
                holding.enter_context(self._folders.holding(step))
                if step not in self._folders.steps():  # It was retired, so there are newer ones.
                    waiting = list(steps := self._folders.steps())
                elif not self._fault(step):
                    sound = step
                    if held:
                        held.enter_context(holding.pop_all())
        if steps and sound is None and required:
            raise InputError(
                f"Cannot read the checkpoint {self._folders[steps[0]]} ({self._fault(steps[0])}), "
                "and no earlier one is sound. Restore it from a copy, or use another --workdir."
            )
        for step in steps:
            if step not in known and (fault := self._faults.get(step)):
                instead = "" if sound is None else f" Using step {sound} instead."
                say(f"The checkpoint {self._folders[step]} is damaged ({fault}).{instead}")
        return sound

    def set_aside_damaged(self) -> None:
        """Renames those that `sound_step` passed over, so that their steps can be saved again."""
        for step, fault in self._faults.items():
            if fault:
                self._folders.set_aside(step)
        self._faults.clear()

    def save(self, state: State, position: Position, seed: int, keep: int) -> None:
        """Every process calls this, and writes the shares that it holds."""
        if names := non_finite(state):
            raise DivergedError(position.step, names)
        facts = {"seed": seed, **dataclasses.asdict(position), "true_shapes": {}}
        parts = {
            "position": _POSITION_FORMAT.stamped(facts),
            "variables": state.variables,
            "optimizers": by_path(state.optimizers),
        }
        with self._folders.adding(position.step, keep) as path, _context(state):
            try:
                ocp.save_checkpointables(path, {name: part for name, part in parts.items() if part})
            except ValueError as error:  # TensorStore's class for every failure.
                if found := re.search(r"os_error_code='(\d+)'", str(error)):
                    raise OSError(int(found[1]), os.strerror(int(found[1])), str(path)) from error
                raise
        release_memory()

    def position(self, step: int) -> Position:
        stored = self._facts(step)
        return Position(stored["step"], stored["examples_seen"])

    def digest(self, step: int) -> str:
        return self._folders.digest(step)

    def unused(self, step: int, shapes: Variables) -> list[str]:
        """The stored variables that are not among these."""
        return sorted(self._contents(step)["variables"].keys() - shapes.keys())

    def _facts(self, step: int) -> dict[str, Any]:
        return _POSITION_FORMAT.migrated(self._load(step, "position", None), self._folders[step])

    def check(self, step: int, shapes: State) -> None:
        """Refuses a checkpoint that lacks one of these arrays, without loading any."""
        path, stored = self._folders[step], self._contents(step)
        wanted = {"variables": shapes.variables, "optimizers": by_path(shapes.optimizers)}
        true_shapes = self._facts(step)["true_shapes"]
        for part, arrays in wanted.items():
            if arrays and not stored.get(part):
                raise _damaged(path, LookupError(f"its {part} cannot be listed"))
            for name, array in arrays.items():
                found = stored[part].get(name)
                shape = found and tuple(true_shapes.get(f"{part}/{name}", found.shape))
                # A random key is stored as its bits, on one more axis.
                if found is None or shape[: array.ndim] != array.shape:
                    problem = "is missing" if found is None else f"has {shape}"
                    raise InputError(
                        f"The checkpoint {path} is of another model: {name} should have the shape "
                        f"{array.shape}, but {problem}. Use the config that it was trained with."
                    )

    def has_optimizer(self, step: int, group: str) -> bool:
        names = self._contents(step).get("optimizers") or ()
        return any(f"{name}/".startswith(f"{group}/") for name in names)

    def restore_variables(self, step: int, places: Variables) -> Variables:
        """Each device reads its own share, whatever the layout of the run that saved."""
        return self._load_arrays(step, "variables", places)

    def restore(self, step: int, places: State) -> State:
        variables = self.restore_variables(step, places.variables)
        wanted = by_path(places.optimizers)
        arrays = self._load_arrays(step, "optimizers", wanted) if wanted else {}
        structure = jax.tree.structure(places.optimizers)
        return State(variables, jax.tree.unflatten(structure, [arrays[name] for name in wanted]))

    def _fault(self, step: int) -> str | None:
        if step not in self._faults:
            try:
                self._folders.verify(step)
                self._faults[step] = None
            except (NewerFormatError, MemoryError, PermissionError):
                raise
            except Exception as error:
                self._faults[step] = _first_line(error.__cause__ or error)
        return self._faults[step]

    def _contents(self, step: int) -> Any:
        path = self._folders[step]
        try:
            return ocp.checkpointables_metadata(path).metadata
        except Exception as error:
            raise _damaged(path, error) from error

    def _load_arrays(self, step: int, part: str, places: Variables) -> Variables:
        arrays = dict(self._load(step, part, dict(places)))
        release_memory()
        return arrays

    def _load(self, step: int, part: str, shapes: Variables | None) -> Any:
        path = self._folders[step]
        try:
            with _context(shapes):
                return ocp.load_checkpointables(path, {part: shapes})[part]
        except Exception as error:  # Orbax and TensorStore raise many kinds for a bad file.
            if is_out_of_memory(error):
                raise
            raise _damaged(path, error) from error


def non_finite(state: State) -> list[str]:
    """The name of an array that holds such a value, if there is one."""

    def finite(array: jax.Array) -> bool:
        if not (jnp.issubdtype(array.dtype, jnp.floating) and array.size):
            return True
        # A NaN or an infinity shows in the extremes, which take no memory to find.
        shares = (np.asarray(s.data) for s in array.addressable_shards if s.replica_id == 0)
        return all(np.isfinite(values.min()) and np.isfinite(values.max()) for values in shares)

    arrays = by_path(state)
    first = next((i for i, array in enumerate(arrays.values(), start=1) if not finite(array)), 0)
    return [list(arrays)[first - 1]] if (first := max(from_all(first))) else []


@functools.cache
def _quieten_orbax() -> None:
    """A failed save arrives as one exception, but each of its threads also prints a traceback.

    Some are logged. The others come from TensorStore's writes that outlive their event loop.
    """
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    logging.getLogger("asyncio").addFilter(_is_not_from_a_save)
    report = sys.unraisablehook

    def report_others(lost: "sys.UnraisableHookArgs") -> None:
        if lost.object is not None or str(lost.exc_value) != "Event loop is closed":
            report(lost)

    sys.unraisablehook = report_others


def _is_not_from_a_save(record: logging.LogRecord) -> bool:
    """A task names Orbax in its message, and a future only in its traceback."""
    return not re.search(r"/orbax/|tensorstore", logging.Formatter().format(record))


def _context(arrays: Any) -> ocp.Context:
    _quieten_orbax()
    # Orbax refuses a budget that is not above its largest array.
    budget = (
        max(
            [CHECKPOINT_BUFFER_BYTES, *(x.size * x.dtype.itemsize for x in jax.tree.leaves(arrays))]
        )
        + 1
    )
    context = ocp.Context()
    context.array.saving.use_compression = False  # Compressing holds a second copy of the state.
    context.memory.read_concurrent_bytes = context.memory.write_concurrent_bytes = budget
    # `check` has compared the true shapes, so only the padding of version 2 is cut.
    context.array.loading.enable_padding_and_truncation = True
    context.pytree.loading.partial_load = True
    return context


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(
        f"Cannot read the checkpoint {path} ({_first_line(error)}). Move it away to use the one "
        "before it."
    )


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0][:200] or type(error).__name__
