"""A plain training step under `jax.jit` or `snugfit.jit`, or its form tuned by hand."""

import os
import runpy
import time
from pathlib import Path
from typing import Any

import jax

import snugfit
from contenders import serve
from snugfit.machine import Devices, release_memory

_DONATED = (0, 1)


class Step:
    def __init__(self, file: str, call: str, how: str, limit: str | None, by_hand: str) -> None:
        """`how` is "jax.jit", "snugfit" or "by hand". The first runs with nothing of snugfit's."""
        if limit is None:  # The other contenders need the card too.
            os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        if how != "jax.jit":
            snugfit.configure_process(limit)
        step, make_arguments = eval(call if "(" in call else f"{call}()", runpy.run_path(file))
        devices, shapes = Devices.find(), jax.eval_shape(make_arguments)
        jitted: Any = jax.jit(step, donate_argnums=_DONATED)
        if how == "snugfit":
            jitted = snugfit.jit(step, memory_limit=limit, donate_argnums=_DONATED)
        elif how == "by hand":
            step, options = runpy.run_path(by_hand)[call.split("(")[0]], devices.compiler_options()
            jitted = jax.jit(step, donate_argnums=_DONATED, compiler_options=options)
        started = time.perf_counter()
        try:
            self._step = jitted.lower(*shapes).compile()
        except snugfit.DoesNotFitError as error:  # Its row then shows a peak above the limit.
            least_bytes = error.report.min_bytes
            jitted = snugfit.jit(step, memory_limit=least_bytes, donate_argnums=_DONATED)
            self._step = jitted.lower(*shapes).compile()
        self._facts = {"device": devices.name, "planning_seconds": time.perf_counter() - started}
        if how == "snugfit":
            self._facts["planned_bytes"] = self._step.report.peak_bytes
        elif how == "by hand":
            sizes = self._step.memory_analysis()
            held = (
                sizes.argument_size_in_bytes
                + sizes.output_size_in_bytes
                - sizes.alias_size_in_bytes
            )
            self._facts["needed_bytes"] = (
                held + sizes.temp_size_in_bytes + devices.allowance_bytes()
            )
        *self._state, self._batch = jax.block_until_ready(jax.jit(make_arguments)())
        self._held_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))
        release_memory()
        # Compiling, and making the arguments, are no part of the peak.
        Path("/proc/self/clear_refs").write_text("5")
        self._monitor = devices.monitor()

    def step(self) -> dict[str, float]:
        started = time.perf_counter()
        loss, *self._state = jax.block_until_ready(self._step(*self._state, self._batch))
        return {"seconds": time.perf_counter() - started, "loss": float(loss)}

    def facts(self) -> dict[str, Any]:
        return self._facts | {"observed_bytes": self._held_bytes + self._monitor.peak_bytes()}


if __name__ == "__main__":
    serve(Step)
