"""Atomic Orbax checkpoints, saved and restored a few arrays at a time. See docs/workdir.md."""

import dataclasses
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from orbax.checkpoint import v1 as ocp

from train._attempt import CHECKPOINT_BUFFER_BYTES
from train._blueprint import Variables, by_path
from train._errors import DivergedError, InputError
from train._processes import from_all
from train._step import State
from train.memory import _host
from train.memory._analysis import size_bytes

_FORMAT_VERSION, _PADDED_VERSION = 1, 2
"""The second is written only if an array is stored with padding, and lists its true shape."""


@dataclass(frozen=True)
class Position:
    """With the seed, this fixes the schedule, the random state and the place in the data."""

    step: int = 0
    examples_seen: int = 0


class Checkpoints:
    """The checkpoints of one workdir. Only `save` changes the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        # Orbax logs advice about clusters as warnings; its failures arrive as exceptions.
        logging.getLogger("absl").setLevel(logging.ERROR)

    def latest_step(self) -> int | None:
        # Orbax writes under another name, and renames the folder to its step when it is whole.
        steps = [int(path.name) for path in self._folder.glob("*") if path.name.isdigit()]
        return max(steps, default=None)

    def save(self, state: State, slots: State, position: Position, seed: int, keep: int) -> None:
        """Every process calls this, and writes the shares that it holds."""
        _refuse_non_finite(state, position.step)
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
        policy: Any = ocp.training.preservation_policies.LatestN(keep)
        with (
            _context(state),
            ocp.training.Checkpointer(
                self._folder, preservation_policy=policy, cleanup_tmp_directories=True
            ) as checkpointer,
        ):
            parts = {name: part for name, part in parts.items() if part}
            checkpointer.save_checkpointables(position.step, parts, force=True)
        _host.trim()

    def position(self, step: int) -> Position:
        stored = self._facts(step)
        return Position(stored["step"], stored["examples_seen"])

    def _facts(self, step: int) -> Any:
        stored = self._load(step, "position", None)
        if stored["format_version"] not in (_FORMAT_VERSION, _PADDED_VERSION):
            raise InputError(
                f"{self._folder / str(step)} has format version {stored['format_version']}. "
                "Upgrade snugfit to open it."
            )
        return stored

    def check(self, step: int, shapes: State) -> None:
        """Refuses a checkpoint that lacks one of these arrays, without loading any."""
        path, stored = self._folder / str(step), self._contents(step)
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

    def _contents(self, step: int) -> Any:
        path = self._folder / str(step)
        try:
            return ocp.checkpointables_metadata(path).metadata
        except Exception as error:
            raise _damaged(path, error) from error

    def _load_arrays(self, step: int, part: str, slots: Variables) -> Variables:
        arrays = dict(self._load(step, part, {name: slot.stored for name, slot in slots.items()}))
        _host.trim()
        return arrays

    def _load(self, step: int, part: str, shapes: Variables | None) -> Any:
        path = self._folder / str(step)
        try:
            with _context(shapes):
                return ocp.load_checkpointables(path, {part: shapes})[part]
        except Exception as error:  # Orbax and TensorStore raise many kinds for a bad file.
            raise _damaged(path, error) from error


def _refuse_non_finite(state: State, step: int) -> None:
    def finite(array: jax.Array) -> bool:
        if not (jnp.issubdtype(array.dtype, jnp.floating) and array.size):
            return True
        # A NaN or an infinity shows in the extremes, which take no memory to find.
        shares = (np.asarray(s.data) for s in array.addressable_shards if s.replica_id == 0)
        return all(np.isfinite(values.min()) and np.isfinite(values.max()) for values in shares)

    arrays = by_path(state)
    first = next((i for i, array in enumerate(arrays.values(), start=1) if not finite(array)), 0)
    if first := max(from_all(first)):
        raise DivergedError(step, [list(arrays)[first - 1]])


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
    reason = str(error).partition("\n")[0][:200]
    return InputError(
        f"Cannot read the checkpoint {path} ({reason}). Move it away to use the one before it."
    )
