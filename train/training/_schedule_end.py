"""Refuses steps that would change no weight, because the learning rate has reached 0."""

import bisect
import functools
from collections.abc import Callable

import jax
import numpy as np
import optax

from train.common._errors import InputError
from train.step._programs import Programs, groups_of
from train.task._config import Config, keys_of
from train.task._task import Data, Group
from train.workdir._checkpoints import Position

_PROBES = 16


def refuse_idle_steps(
    programs: Programs, config: Config, data: Data, position: Position, last_step: int
) -> None:
    stage = programs.stage_at(last_step - 1)
    # A schedule inside the optimiser is the task's own business until --steps goes beyond it.
    inner = {
        group.name: _inner_schedule(programs, group, data.steps)
        for group in (groups_of(stage) if last_step > data.steps else ())
    }

    def idle(steps_done: int) -> bool:
        seen = position.examples_seen + (steps_done - position.step) * config.batch_size
        epoch, step = np.float32(seen / len(data.train)), np.float32(steps_done)
        return all(
            (group.epoch_schedule and not np.any(group.epoch_schedule(epoch)))  # type: ignore[arg-type]
            or (group.step_schedule and not np.any(group.step_schedule(step)))  # type: ignore[arg-type]
            or ((moves := inner.get(group.name)) and not moves(steps_done - stage.start))
            for group in groups_of(stage)
        )

    steps = range(max(position.step, stage.start), last_step)
    if not (steps and idle(steps[-1])):
        return
    useful = steps.start + bisect.bisect(steps, False, key=idle)
    if useful == last_step - 1 and last_step <= data.steps:
        return  # A task's own schedule may well end in one such step.
    keys = " or ".join(keys_of(config, "schedule_keys"))
    longer = f"raise {keys}" if keys else "lengthen the task's schedule"
    raise InputError(
        f"The learning rate is 0 after step {useful}, so the steps up to {last_step} would change "
        f"no weight. To train longer, {longer}{' and pass --allow_changes' * bool(position.step)}."
    )


def _inner_schedule(
    programs: Programs, group: Group, usual_steps: int
) -> Callable[[int], bool] | None:
    """Whether the optimiser moves a weight after so many steps, tried on a single number."""
    path = programs.model.select(group.parameters)[0]
    weights = {path: np.ones((1,) * programs.model.shapes[path].ndim, np.float32)}

    @functools.cache
    def moves(steps_done: int) -> bool:
        return bool(updates(np.int32(steps_done)))

    @jax.jit
    def updates(count: jax.Array) -> jax.Array:
        state = optax.tree.set(group.optimizer.init(weights), count=count)
        return (group.optimizer.update(weights, state, weights)[0][path] != 0).any()

    try:
        probes = (usual_steps * n // _PROBES for n in range(_PROBES))
        return moves if any(map(moves, probes)) else None
    except Exception:  # It counts no steps, or it needs the whole model.
        return None
