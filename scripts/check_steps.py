"""Checks `snugfit.jit` on training steps: their memory, planning time and results.

    python scripts/check_steps.py memory steps.py gpt=512MiB "gpt(layers=4)=1GiB"
    python scripts/check_steps.py results steps.py "gpt(length=128)"
    python scripts/check_steps.py results steps.py --devices=3 "gpt(length=128)"
    python scripts/check_steps.py target steps.py --target=t4 gpt

Each name is a function in the file that returns `(step, make_arguments)`. The step maps
`(params, state, batch)` to `(loss, params, state)`, and `state` holds Optax's Adam. Every case runs
in a process of its own, with an empty cache.

memory   plans under the limit, and then runs two steps in a second process, from the cache. The
         observed peak is the kernel's high-water mark, or on a GPU the allocator's, over the level
         before any array was made.
results  runs two steps at the limit, or the smallest that fits, and compares with `jax.jit`.
target   compiles for a card that is not here, and gives the unplanned and the smallest peaks.
"""

import argparse
import multiprocessing
import os
import runpy
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

import snugfit
from snugfit.machine import Devices, release_memory

MIB = 2**20
LOSS_TOLERANCE = 1e-5
DONATED = (0, 1)


class Case(NamedTuple):
    file: Path
    call: str
    limit: str | None
    options: argparse.Namespace

    def jit(self, step: Any, limit: str | int | None) -> Any:
        devices = self.options.devices
        return snugfit.jit(step, memory_limit=limit, devices=devices, donate_argnums=DONATED)

    def build(self) -> Any:
        names = runpy.run_path(str(self.file))
        return eval(self.call if "(" in self.call else f"{self.call}()", names)


class Row(NamedTuple):
    cells: dict[str, str]
    passed: bool


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return jax.block_until_ready(function()), time.perf_counter() - start


def plan_cold(case: Case) -> Row:
    step, make_arguments = case.build()
    shapes = jax.eval_shape(make_arguments)
    planned = case.jit(step, case.limit)
    report, seconds = timed(lambda: (report := planned.report(*shapes), report.fits)[0])
    if case.options.verbose:
        print(*report.levers, *report.obstacles, report.plan.to_json(), sep="\n", file=sys.stderr)
    cells = {"planned (MiB)": f"{report.peak_bytes / MIB:,.0f}", "cold plan (s)": f"{seconds:.0f}"}
    return Row(cells, report.fits)


def observe(case: Case) -> Row:
    step, make_arguments = case.build()
    shapes = jax.eval_shape(make_arguments)
    _, trace_seconds = timed(lambda: jax.jit(lambda *args: step(*args)).trace(*shapes))
    jax.clear_caches()
    planned = case.jit(step, case.limit)
    compiled, plan_seconds = timed(lambda: planned.lower(*shapes).compile())
    # On one device, committed arrays would be another signature than the shapes, and compile again.
    shardings = compiled.report.plan.shardings if case.options.devices > 1 else None
    make_arguments = jax.jit(make_arguments, out_shardings=shardings).lower().compile()
    monitor = Devices.find(case.options.devices).monitor()
    params, state, batch = jax.block_until_ready(make_arguments())
    release_memory()
    Path("/proc/self/clear_refs").write_text("5")  # The mark starts again from the present level.
    for _ in range(2):
        _, params, state = planned(params, state, batch)
    jax.block_until_ready(params)
    observed_bytes = (monitor.process_peak_bytes() - monitor.runtime_bytes) // case.options.devices
    if jax.default_backend() != "cpu":
        observed_bytes = monitor.peak_bytes()
    cells = {
        "observed (MiB)": f"{observed_bytes / MIB:,.0f}",
        "trace (s)": f"{trace_seconds:.1f}",
        "cached plan (s)": f"{plan_seconds:.1f}",
    }
    return Row(cells, observed_bytes <= compiled.report.limit_bytes)


def compare_results(case: Case) -> Row:
    step, make_arguments = case.build()
    make_arguments = jax.jit(make_arguments)
    report = case.jit(step, case.limit or "1MiB").report(*make_arguments())

    def two_steps(step: Any) -> tuple[np.ndarray, np.ndarray]:
        params, state, batch = make_arguments()
        first, params, state = step(params, state, batch)
        # After one step, Adam's first moment is a tenth of the gradient.
        moments = jax.tree.leaves(optax.tree_utils.tree_get(state, "mu"))
        gradient = np.concatenate([np.ravel(x) for x in moments], dtype=float)
        return np.array([first, step(params, state, batch)[0]], float), gradient

    ours = two_steps(case.jit(step, case.limit or report.min_bytes))
    theirs = two_steps(jax.jit(step, donate_argnums=DONATED))
    losses = abs(ours[0] / theirs[0] - 1)
    error = np.linalg.norm(ours[1] - theirs[1]) / np.linalg.norm(theirs[1])
    cells = {
        "levers": ", ".join(sorted({lever.kind for lever in report.levers})),
        "first loss": f"{losses[0]:.0e}",
        "second loss": f"{losses[1]:.0e}",
        "gradient": f"{error:.0e}",
    }
    return Row(cells, losses.max() <= LOSS_TOLERANCE and error <= case.options.tolerance)


def compile_for_target(case: Case) -> Row:
    step, make_arguments = case.build()
    shapes = jax.eval_shape(make_arguments)
    report = case.jit(step, "1MiB").report(*shapes, target=case.options.target)
    sizes = {
        "unplanned": report.unplanned_peak_bytes,
        "smallest": report.peak_bytes,
        "offloaded to the host": report.host_bytes,
    }
    return Row({name: f"{size / MIB:,.0f}" for name, size in sizes.items()}, True)


CHECKS = {
    "memory": [plan_cold, observe],
    "results": [compare_results],
    "target": [compile_for_target],
}


def check(case: Case) -> Row:
    row = Row({"step": f"`{case.call}`", "limit": case.limit or ""}, True)
    with tempfile.TemporaryDirectory() as os.environ["SNUGFIT_CACHE"]:
        for part in CHECKS[case.options.check]:
            context = multiprocessing.get_context("spawn")
            # A GPU's allocator is capped only where `jax.jit` need not run beside the plan.
            settings = case.limit if case.options.check == "memory" else None, case.options.devices
            with ProcessPoolExecutor(1, context, snugfit.configure_process, settings) as process:
                cells, passed = process.submit(part, case).result()
            if not (row := Row(row.cells | cells, passed)).passed:
                break
    return row


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("file", type=Path)
    parser.add_argument("cases", nargs="+", metavar="NAME[=LIMIT]")
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--target", default="t4")
    parser.add_argument("--tolerance", type=float, default=1e-4, help="of the gradient's norm")
    parser.add_argument("--verbose", action="store_true", help="print each plan too")
    options = parser.parse_args()
    failed = []
    for number, text in enumerate(options.cases):
        has_limit = "=" in text.rpartition(")")[2]
        call, _, limit = text.rpartition("=") if has_limit else (text, "", None)
        row = check(Case(options.file, call, limit, options))
        header = [row.cells, ["---"] * len(row.cells)] if number == 0 else []
        for cells in (*header, row.cells.values()):
            print(f"| {' | '.join(cells)} |", flush=True)
        failed += [] if row.passed else [text]
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
