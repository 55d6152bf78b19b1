"""`train.Stepper`: a planned run that its caller drives, with no data and no workdir."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from train.planning._planning import Planning
from train.reports._report import refusal
from train.runtime._arrays import put
from train.runtime._devices import start_devices
from train.step._step import CHANGED, Clock, State
from train.task._config import Config
from train.task._config_files import load_config
from train.task._task import Batch


class Stepper:
    """Takes the steps of a config's last stage on batches that you give it, as benchmarks do.

    It plans as `train.fit` would, and raises `DoesNotFitError` if nothing fits. The weights are
    created when they are first needed, so a `PeakMonitor` that starts before then sees them.
    """

    def __init__(
        self,
        config: Config | str | Path,
        *,
        overrides: Mapping[str, Any] | None = None,
        memory_limit: str | int | None = None,
        devices: int | None = None,
    ) -> None:
        self.devices = start_devices(devices, memory_limit)
        self.config = load_config(config, overrides)
        planning = Planning(self.config, self.devices, memory_limit)
        self.report, executables = planning.training()
        if executables is None:
            raise refusal(self.report)
        self._executables, self._stage = executables, planning.programs.stages[-1]
        self.batch_shapes: Sequence[Batch] = planning.programs.batch_shapes(self._stage)
        self._started: State | None = None
        self._steps = 0

    @property
    def variables(self) -> Mapping[str, Any]:
        """By path. The next step consumes these arrays, as it does the optimisers'."""
        return dict(self._state.variables)

    @property
    def optimizers(self) -> Mapping[str, Any]:
        """The Optax state of each group."""
        return dict(self._state.optimizers)

    def set_variable(self, path: str, values: np.ndarray) -> None:
        self._state.variables[path] = put(self._executables.variable_places[path], values)

    def step(self, batch: Batch) -> dict[str, float]:
        """The loss, its terms and the gradient's norm."""
        clock = Clock.at(self.config.seed, self._steps)
        self._started, metrics = self._executables.step(self._stage, self._state, batch, clock)
        self._steps += 1
        return {name: value for name, value in metrics.items() if name != CHANGED}

    def run(self, name: str, batch: Batch) -> Any:
        """The results of the evaluation's `Program` of that name."""
        return self._executables.runner(self._state.variables, self.config.seed)(name, batch)

    @property
    def _state(self) -> State:
        if self._started is None:
            self._started = State(self._executables.initialise(self.config.seed), {})
            self._executables.enter(self._stage, self._started)
        return self._started
