"""Times the pix2pix step beside the PyTorch baseline, taking turns, each in its own process.

    python scripts/benchmark_pix2pix.py --torch_python=PYTHON_WITH_TORCH [--memory_limit=1000MiB]

Run it on an idle machine. Only the ratios carry over to another.
"""

import argparse
import contextlib
import functools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from train._config_files import load_config
from train._errors import DoesNotFitError
from train._measure import random_batch
from train._planning import Planning
from train._step import Clock, State

_WARM_UP = 2


def snugfit_step(image_size: int, memory_limit: str | None) -> tuple[int, Callable[[], float]]:
    """The parameter count, and a function that times one step of the planned executable."""
    planning = Planning(load_config("pix2pix", {"image_size": image_size}), memory_limit)
    report, executables = planning.training(reader_bytes=0)
    if executables is None:
        raise DoesNotFitError(report)
    (stage,), (shapes,) = planning.computations.stages, planning.computations.batch_shapes
    batch = random_batch(shapes, np.random.default_rng(0))
    state = State(executables.initialise(0), {})
    executables.enter(stage, state)

    def step() -> float:
        nonlocal state
        started = time.perf_counter()
        state, _ = executables.step(stage, state, batch, Clock.at(0))
        return time.perf_counter() - started

    return report.parameters, step


def torch_step(process: subprocess.Popen[str]) -> float:
    assert process.stdin is not None
    assert process.stdout is not None
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch_python", default=sys.executable)
    parser.add_argument("--image_size", type=int, default=256)
    parser.add_argument("--memory_limit")
    parser.add_argument("--rounds", type=int, default=20)
    flags = parser.parse_args()

    parameters, step = snugfit_step(flags.image_size, flags.memory_limit)
    contenders = {"snugfit": step}
    baseline = Path(__file__).with_name("pix2pix_torch.py")
    command = [flags.torch_python, str(baseline), f"--image_size={flags.image_size}"]
    with contextlib.ExitStack() as stack:
        for name, extra in (("PyTorch", []), ("PyTorch, fused Adam", ["--fused_adam"])):
            pipe = subprocess.PIPE
            process = subprocess.Popen([*command, *extra], stdin=pipe, stdout=pipe, text=True)
            stack.enter_context(process)
            assert process.stdout is not None
            if process.stdout.readline().strip() != str(parameters):
                sys.exit(f"The baseline did not start with {parameters:,} parameters.")
            contenders[name] = functools.partial(torch_step, process)
        rounds = [
            {name: step() for name, step in contenders.items()}
            for _ in range(_WARM_UP + flags.rounds)
        ][_WARM_UP:]

    for name in contenders:
        seconds = statistics.median(times[name] for times in rounds)
        ratio = statistics.median(times["snugfit"] / times[name] for times in rounds)
        print(f"{name:20} {seconds:6.2f} s a step   snugfit takes {ratio:.2f} times that")


if __name__ == "__main__":
    main()
