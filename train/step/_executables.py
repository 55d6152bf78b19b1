"""The compiled programs of a run that fits, and how the loop calls them."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax

from train.step._blueprint import Variables
from train.step._computations import INITIALISE, Computations, groups_of
from train.step._step import Clock, State
from train.task._task import Batch, Run, Stage


@dataclass
class Executables:
    computations: Computations
    compiled: Mapping[str, jax.stages.Compiled]
    inputs: Mapping[str, tuple[Any, ...]]
    """The slots of each program's arguments."""
    spare_bytes: int = 0
    """What the planned peak leaves of the limit."""

    def __post_init__(self) -> None:
        analyses: dict[str, Any] = {n: code.memory_analysis() for n, code in self.compiled.items()}
        self._temporary_bytes = {name: found.temp_size_in_bytes for name, found in analyses.items()}

    def initialise(self, seed: int) -> Variables:
        return dict(self._call(INITIALISE, Clock.at(seed)))

    def enter(self, stage: Stage, state: State) -> None:
        """Gives `state` the optimisers of `stage`: first frees those that ended, then adds."""
        wanted = {group.name for group in groups_of(stage)}
        for name in state.optimizers.keys() - wanted:
            del state.optimizers[name]
        if wanted - state.optimizers.keys():
            started = self._call(self.computations.start_name(stage), state.variables)
            state.optimizers.update(started | state.optimizers)

    def step(
        self, stage: Stage, state: State, batch: Batch, clock: Clock, rows: range | None = None
    ) -> tuple[State, dict[str, float]]:
        """One step, which consumes `state`. `batch` may be just the `rows` of `own_rows`."""
        shapes = batch if rows is None else self.computations.batch_shapes(stage)[0]
        name = self.computations.step_name(stage, shapes)
        placed = self._placed(name, batch, rows)
        state, metrics = self._call(name, state, placed, clock, spare_bytes=self.spare_bytes)
        return state, {name: float(value) for name, value in metrics.items()}

    def own_rows(self, stage: Stage) -> range:
        """The examples of each batch that this process's devices work on."""
        name = self.computations.step_name(stage, self.computations.batch_shapes(stage)[0])
        return jax.tree.leaves(self.inputs[name][1])[0].own_rows()

    def runner(self, variables: Variables, seed: int) -> Run:
        return lambda name, batch: jax.device_get(
            self._call(name, variables, self._placed(name, batch), Clock.at(seed))
        )

    def _placed(self, name: str, batch: Batch, rows: range | None = None) -> Batch:
        return jax.tree.map(lambda slot, x: slot.put(x, rows), self.inputs[name][1], batch)

    def _call(self, name: str, *arguments: Any, spare_bytes: int = 0) -> Any:
        start = functools.partial(self.compiled[name], *arguments)
        return self.computations.device.run(start, self._temporary_bytes[name], spare_bytes)
