"""Prints a table of how `snugfit.jit` does on models that others wrote, none of them modified.

Their packages are no part of the normal install, so give them an environment of their own:

    pip install . jax==0.10.2 flax==0.12.8 transformers==4.57.6 diffusers==0.36.0 \\
        dm-haiku==0.0.17 equinox==0.13.8 diffrax==0.7.2 flowjax==19.2.1 ott-jax==0.6.0
    python scripts/other_models.py [model ...]

Each model takes two steps of AdamW from random weights, in a process of its own, under `jax.jit`
and under a limit that leaves it a third of `jax.jit`'s temporaries. Where it cannot fit that, it
runs at its smallest limit, and the report's reasons follow the table. Temporaries are those of
XLA's analysis. The errors are relative to `jax.jit`: of the first loss, and of the first gradient
by its norm. The time is that of the second step.
"""

import argparse
import importlib
import multiprocessing
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

import snugfit
from snugfit.machine import Devices

MIB = 2**20

MODELS = {
    "transformers.bert": 1e-4,
    "transformers.llama": 1e-4,
    "transformers.whisper": 1e-4,
    "transformers.clip": 1e-4,
    "transformers.resnet": 5e-3,
    "diffusers.unet": 1e-4,
    "diffusers.vae": 1e-4,
    "haiku.resnet18": 5e-3,
    "haiku.mobilenet": 5e-3,
    "haiku.lstm": 1e-4,
    "equinox.attention": 1e-4,
    "diffrax.ode": 1e-4,
    "flowjax.flow": 1e-3,
    "ott.sinkhorn": 1e-4,
}
"""Each builder in `others/`, and its gradient's tolerance.

It is wider where rounding can flip a ReLU or a maximum, and widest where batch norm spreads that.
"""
LOSS_TOLERANCE = 1e-5
HEADER = """\
| model | `jax.jit`'s temporaries (MiB) | snugfit's (MiB) | share | loss error | gradient error | time |
|---|---|---|---|---|---|---|"""  # noqa: E501


class Run(NamedTuple):
    temporary_bytes: int
    loss: float
    gradient: np.ndarray
    seconds: float


class Row(NamedTuple):
    text: str
    agrees: bool
    obstacles: list[str]


def run(compiled: Any, params: Any, state: Any, batch: Any) -> Run:
    params, state = jax.tree.map(jax.numpy.array, (params, state))  # The step takes its own copy.
    loss, params, state = compiled(params, state, batch)
    # After one step, Adam's first moment is a tenth of the gradient.
    gradient = np.concatenate([np.ravel(x) for x in jax.tree.leaves(state[0].mu)], dtype=float)
    start = time.perf_counter()
    jax.block_until_ready(compiled(params, state, batch))
    seconds = time.perf_counter() - start
    return Run(compiled.memory_analysis().temp_size_in_bytes, float(loss), gradient, seconds)


def measure(name: str, verbose: bool) -> Row:
    snugfit.configure_process()
    package, builder = name.split(".")
    problem = getattr(importlib.import_module(f"others.{package}"), builder)()
    optimiser = optax.adamw(1e-4)

    def step(params: Any, state: Any, batch: Any) -> Any:
        loss, gradients = jax.value_and_grad(problem.loss)(params, batch)
        updates, state = optimiser.update(gradients, state, params)
        return loss, optax.apply_updates(params, updates), state

    arguments = jax.device_put((problem.params, optimiser.init(problem.params), problem.batch))
    plain = jax.jit(step, donate_argnums=(0, 1)).lower(*arguments).compile()
    sizes: Any = plain.memory_analysis()
    limit_bytes = (
        sizes.argument_size_in_bytes
        + sizes.output_size_in_bytes
        - sizes.alias_size_in_bytes
        + Devices.find().allowance_bytes()
        + sizes.temp_size_in_bytes // 3
    )
    start = time.perf_counter()
    planned = snugfit.jit(step, memory_limit=limit_bytes, donate_argnums=(0, 1))
    report = planned.report(*arguments)
    if verbose:
        print(f"{name}, planned in {time.perf_counter() - start:.0f} s\n{report}", file=sys.stderr)
    if not report.fits:
        planned = snugfit.jit(step, memory_limit=report.min_bytes, donate_argnums=(0, 1))

    theirs, ours = run(plain, *arguments), run(planned.lower(*arguments).compile(), *arguments)
    loss_error = abs(ours.loss / theirs.loss - 1)
    error = np.linalg.norm(ours.gradient - theirs.gradient) / np.linalg.norm(theirs.gradient)
    cells = (
        name,
        f"{theirs.temporary_bytes / MIB:,.0f}",
        f"{ours.temporary_bytes / MIB:,.0f}",
        f"{ours.temporary_bytes / theirs.temporary_bytes:.0%}",
        f"{loss_error:.0e}",
        f"{error:.0e}",
        f"{ours.seconds / theirs.seconds:.2f}",
    )
    obstacles = [
        f"{o.size_bytes / MIB:,.0f} MiB, {o.shape} at {o.source}: {o.reason}"
        for o in report.obstacles
    ]
    agrees = bool(loss_error <= LOSS_TOLERANCE and error <= MODELS[name])
    return Row(f"| {' | '.join(cells)} |", agrees, obstacles)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", help=f"by default all: {', '.join(MODELS)}")
    parser.add_argument("--verbose", action="store_true", help="print each report too")
    options = parser.parse_args()
    if unknown := [name for name in options.models if name not in MODELS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(MODELS)}")

    print(HEADER, flush=True)
    rows = {}
    for name in options.models or MODELS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                rows[name] = process.submit(measure, name, options.verbose).result()
            except Exception:
                traceback.print_exc()
                rows[name] = Row(f"| {name} | failed | | | | | |", False, [])
        print(rows[name].text, flush=True)
    for name, row in rows.items():
        if row.obstacles:
            print(f"\nWhat holds the rest in {name}:", *row.obstacles, sep="\n- ")
    if wrong := [name for name, row in rows.items() if not row.agrees]:
        sys.exit(f"These failed, or do not agree with jax.jit: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
