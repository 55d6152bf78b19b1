"""snugfit's planned step. It also writes the config, weights and batch that PyTorch then uses."""

import dataclasses
import json
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from contenders import serve
from largest import random_batch
from train.common._errors import DoesNotFitError
from train.planning._planning import Planning
from train.step._step import Clock, State
from train.task._config import config_values
from train.task._config_files import load_config
from train.task._task import Group, Stage


class Snugfit:
    def __init__(
        self, config: str, values: dict[str, Any], limit: str | None, folder: str, check: bool
    ) -> None:
        """To `check`, optimisers only keep the gradients, and no weight or length is special."""
        self._folder, self._config = Path(folder), load_config(config, values)
        planning, rng = Planning(self._config, limit), np.random.default_rng(0)
        programs = planning.programs
        if check:
            programs.stages = [_keeping_gradients(stage) for stage in programs.stages]
        self._report, executables = planning.training(reader_bytes=0)
        if executables is None:
            raise DoesNotFitError(self._report)
        self._executables, self._stage = executables, programs.stages[-1]
        shapes = programs.batch_shapes(self._stage)[-1]
        self._batch = random_batch(shapes, self._config, rng, padded=check)
        self._watch = planning.device.monitor()
        self._state = State(executables.initialise(0), {})
        if check:
            for path, slot in executables.programs.variable_slots().items():
                weight = np.asarray(self._state.variables[path])
                noise = rng.standard_normal(weight.shape, np.float32)
                self._state.variables[path] = slot.put(weight + (not weight.std()) * 0.1 * noise)
        executables.enter(self._stage, self._state)

    def share(self) -> None:
        (self._folder / "config.json").write_text(json.dumps(config_values(self._config)))
        _save(self._folder / "batch", self._batch)
        _save(self._folder / "weights", self._state.variables)

    def step(self) -> dict[str, float]:
        started = time.perf_counter()
        self._state, metrics = self._executables.step(
            self._stage, self._state, self._batch, Clock.at(0)
        )
        return {"seconds": time.perf_counter() - started, "loss": metrics["loss"]}

    def share_gradients(self) -> None:
        kept: Any = self._state.optimizers.values()
        _save(self._folder / "gradients", {p: g for group in kept for p, g in group.items()})

    def facts(self) -> dict[str, Any]:
        return {
            "device": self._report.device,
            "planned_bytes": self._report.peak_bytes,
            "observed_bytes": self._watch.peak_bytes(),
            "planning_seconds": self._report.planning_seconds,
        }


def _keeping_gradients(stage: Stage) -> Stage:
    zeros = optax.tree.zeros_like
    keep = optax.GradientTransformation(zeros, lambda slopes, *_: (zeros(slopes), slopes))
    phases = [
        dataclasses.replace(phase, groups=[Group(g.name, g.parameters, keep) for g in phase.groups])
        for phase in stage.phases
    ]
    return dataclasses.replace(stage, phases=phases)


def _save(folder: Path, arrays: dict[str, jax.Array | np.ndarray] | Any) -> None:
    """One file an array, so that no second copy of them all counts towards a peak."""
    folder.mkdir()
    for name, array in arrays.items():
        np.save(folder / f"{name.replace('/', '.')}.npy", array)


if __name__ == "__main__":
    serve(Snugfit)
