"""The compiled programs of a run that fits, and how the loop calls them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from train.runtime._arrays import Place, own_rows, put
from train.step._model import Variables
from train.step._programs import INITIALISE, Programs, groups_of
from train.step._rates import is_rate
from train.step._step import Clock, State
from train.task._batches import check_batch
from train.task._task import Batch, Run, Stage


@dataclass(frozen=True)
class Executables:
    programs: Programs
    compiled: Mapping[str, Callable[..., Any]]
    places: Mapping[str, tuple[Any, Batch]]
    """By program, those of its state or its variables, and those of its batch."""
    variable_places: dict[str, Place]

    def state_places(self, stage: Stage) -> State:
        return self.places[self._first_step(stage)][0]

    def initialise(self, seed: int) -> Variables:
        return dict(self._call(INITIALISE, Clock.at(seed)))

    def enter(self, stage: Stage, state: State) -> None:
        """Gives `state` the optimisers of `stage`: first frees those that ended, then adds."""
        wanted = {group.name for group in groups_of(stage)}
        for name in state.optimizers.keys() - wanted:
            del state.optimizers[name]
        if wanted - state.optimizers.keys():
            started = self._call(self.programs.start_name(stage), state.variables)
            state.optimizers.update(started | state.optimizers)

    def step(
        self, stage: Stage, state: State, batch: Batch, clock: Clock, rows: range | None = None
    ) -> tuple[State, dict[str, float]]:
        """One step, which consumes `state`. `batch` may be just the `rows` of `own_rows`."""
        name = self.step_for(stage, batch, rows)
        state, metrics = self._call(name, state, self._placed(name, batch, rows), clock)
        # A rate is logged with its shortest digits, as it was typed.
        return state, {
            n: float(str(np.float32(x)) if is_rate(n) else x) for n, x in metrics.items()
        }

    def step_for(self, stage: Stage, batch: Batch, rows: range | None) -> str:
        """The program that takes this batch. One that none takes is bad input."""
        if rows is None:
            return self.programs.step_name(stage, batch)
        whole = self.programs.batch_shapes(stage)[0]
        check_batch(
            batch, [jax.tree.map(lambda x: Place((len(rows), *x.shape[1:]), x.dtype), whole)]
        )
        return self._first_step(stage)

    def own_rows(self, stage: Stage) -> range:
        """The examples of each batch that this process's devices work on."""
        return own_rows(self.places[self._first_step(stage)][1])

    def runner(self, variables: Variables, seed: int) -> Run:
        def run(name: str, batch: Batch) -> Any:
            check_batch(batch, [self.places[name][1]], f"A batch for the program {name!r}")
            results = self._call(name, variables, self._placed(name, batch), Clock.at(seed))
            if jax.process_count() > 1:
                return multihost_utils.process_allgather(results, tiled=True)
            return jax.device_get(results)

        return run

    def _first_step(self, stage: Stage) -> str:
        return self.programs.step_name(stage, self.programs.batch_shapes(stage)[0])

    def _placed(self, name: str, batch: Batch, rows: range | None = None) -> Batch:
        return jax.tree.map(lambda place, x: put(place, x, rows), self.places[name][1], batch)

    def _call(self, name: str, *arguments: Any) -> Any:
        """Waits for the results, so that no two programs' temporaries overlap."""
        return jax.block_until_ready(self.compiled[name](*arguments))
