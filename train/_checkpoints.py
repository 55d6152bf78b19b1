"""Atomic Orbax checkpoints, saved and restored a few arrays at a time. See docs/workdir.md."""

import dataclasses
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensorstore
from orbax.checkpoint import v1 as ocp

from train._attempt import CHECKPOINT_BUFFER_BYTES
from train._blueprint import Variables, by_path
from train._errors import DivergedError, InputError, NewerFormatError, is_out_of_memory
from train._processes import from_all
from train._step import State
from train._step_folders import StepFolders
from train.memory import _host
from train.memory._analysis import size_bytes
from train.reports._console import say

_FORMAT_VERSION, _PADDED_VERSION = 1, 2
"""The second is written only if an array is stored with padding, and lists its true shape."""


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
        # Orbax logs advice about clusters as warnings; its failures arrive as exceptions.
        logging.getLogger("absl").setLevel(logging.ERROR)

    def latest_step(self) -> int | None:
        return max(self._folders.steps(), default=None)

    def sound_step(self, *, required: bool = True) -> int | None:
        """The newest that is not damaged. If there are some, one is `required` to be sound."""
        steps, known = self._folders.steps(), set(self._faults)
        sound = next((step for step in steps if not self._fault(step)), None)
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

    def save(self, state: State, slots: State, position: Position, seed: int, keep: int) -> None:
        """Every process calls this, and writes the shares that it holds."""
        if names := non_finite(state):
            raise DivergedError(position.step, names)
        facts: dict[str, Any] = {
            "format_version": _FORMAT_VERSION,
            "seed": seed,
        } | dataclasses.asdict(position)
        padded = {n: list(s.shape) for n, s in by_path(slots).items() if s.stored.shape != s.shape}
        if padded:
            facts |= {"format_version": _PADDED_VERSION, "true_shapes": padded}
        parts = {
            "position": facts,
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
        _host.trim()

    def position(self, step: int) -> Position:
        stored = self._facts(step)
        return Position(stored["step"], stored["examples_seen"])

    def _facts(self, step: int) -> Any:
        stored = self._load(step, "position", None)
        if stored["format_version"] not in (_FORMAT_VERSION, _PADDED_VERSION):
            raise NewerFormatError(self._folders[step], stored["format_version"])
        return stored

    def check(self, step: int, shapes: State) -> None:
        """Refuses a checkpoint that lacks one of these arrays, without loading any."""
        path, stored = self._folders[step], self._contents(step)
        wanted = {"variables": shapes.variables, "optimizers": by_path(shapes.optimizers)}
        true_shapes = self._facts(step).get("true_shapes", {})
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

    def restore_variables(self, step: int, slots: Variables) -> Variables:
        """Each device reads its own share, whatever the layout of the run that saved."""
        return self._load_arrays(step, "variables", slots)

    def restore(self, step: int, slots: State) -> State:
        variables = self.restore_variables(step, slots.variables)
        wanted = by_path(slots.optimizers)
        arrays = self._load_arrays(step, "optimizers", wanted) if wanted else {}
        structure = jax.tree.structure(slots.optimizers)
        return State(variables, jax.tree.unflatten(structure, [arrays[name] for name in wanted]))

    def _fault(self, step: int) -> str | None:
        if step not in self._faults:
            try:
                if not self._folders.verify(step):
                    self._read_through(step)
                self._faults[step] = None
            except (NewerFormatError, MemoryError, PermissionError):
                raise
            except Exception as error:
                self._faults[step] = _first_line(error.__cause__ or error)
        return self._faults[step]

    def _read_through(self, step: int) -> None:
        """Without checksums, this at least finds files that are missing or cut short."""
        self._facts(step)
        contents = self._contents(step)
        for part in ("variables", *contents.keys() & {"optimizers"}):
            place = {"driver": "file", "path": f"{self._folders[step] / part}/"}
            store = tensorstore.KvStore.open({"driver": "ocdbt", "base": place}).result()
            if not (contents.get(part) and (keys := store.list().result())):
                raise LookupError(f"its {part} cannot be listed")
            for key in keys:
                store.read(key).result()

    def _contents(self, step: int) -> Any:
        path = self._folders[step]
        try:
            return ocp.checkpointables_metadata(path).metadata
        except Exception as error:
            raise _damaged(path, error) from error

    def _load_arrays(self, step: int, part: str, slots: Variables) -> Variables:
        arrays = dict(self._load(step, part, {name: slot.stored for name, slot in slots.items()}))
        _host.trim()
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


def _context(arrays: Any) -> ocp.Context:
    # Orbax refuses a budget that is not above its largest array.
    budget = max([CHECKPOINT_BUFFER_BYTES, *map(size_bytes, jax.tree.leaves(arrays))]) + 1
    context = ocp.Context()
    context.array.saving.use_compression = False  # Compressing holds a second copy of the state.
    context.memory.read_concurrent_bytes = context.memory.write_concurrent_bytes = budget
    # `check` has compared the true shapes, so only padding is added or cut.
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
