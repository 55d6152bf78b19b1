"""`report --measure`: runs every planned program on random batches, and watches the memory."""

import contextlib
import dataclasses
import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np

from snugfit.machine import Devices
from train.common._console import status
from train.reports._report import Report, observed
from train.step._executables import Executables
from train.step._step import Clock, State
from train.task._task import Batch

_TIMED_STEPS = 3
_ENOUGH_SECONDS = 10
"""Slow steps are timed fewer times."""


def measure(report: Report, executables: Executables, devices: Devices, seed: int) -> Report:
    """`report` with the observed peak, and the median time of the slowest kind of step."""
    programs = executables.programs
    rng = np.random.default_rng(seed)
    medians = []
    with contextlib.closing(devices.monitor()) as monitor, status("Measuring") as show:
        state = State(executables.initialise(seed), {})
        for stage in programs.stages:
            executables.enter(stage, state)
            for shapes in programs.batch_shapes(stage):
                show(programs.step_name(stage, shapes))
                batch, seconds = random_batch(shapes, rng), []
                for step in range(1 + _TIMED_STEPS):
                    started = time.perf_counter()
                    state, _ = executables.step(stage, state, batch, Clock.at(seed, step))
                    seconds.append(time.perf_counter() - started)
                    if sum(seconds[1:]) > _ENOUGH_SECONDS:
                        break
                medians.append(statistics.median(seconds[1:]))
        for program in programs.task.evaluation_programs():
            show(program.name)
            executables.runner(state.variables, seed)(
                program.name, random_batch(program.batch, rng)
            )
        return dataclasses.replace(observed(report, monitor), seconds_per_step=max(medians))


def random_batch(shapes: Batch, rng: np.random.Generator) -> Batch:
    """Floats from [0, 1). Integers are 0 or 1, which every class list and vocabulary has."""

    def fill(shape: jax.ShapeDtypeStruct) -> np.ndarray:
        values = rng.random(shape.shape, np.float32)
        inexact = jnp.issubdtype(shape.dtype, np.inexact)
        return (values if inexact else values.round()).astype(shape.dtype, copy=False)

    return jax.tree.map(fill, shapes)
