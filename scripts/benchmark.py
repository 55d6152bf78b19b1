"""Times a config's step beside its PyTorch baseline, which runs in processes of its own.

    python scripts/benchmark.py capsnet --torch_python=PYTHON_WITH_TORCH [--memory_limit=224MiB]

The contenders take turns. Run it on an idle machine; only the ratios carry over to another.
"""

import argparse
import contextlib
import functools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from train._config_files import load_config
from train._errors import DoesNotFitError
from train._measure import random_batch
from train._planning import Planning
from train._step import Clock, State

_WARM_UP = 2
_SIZE_KEYS = {"pix2pix": "image_size", "capsnet": "batch_size"}
"""The configs that have a baseline, and the key that both sides take."""


def snugfit_step(
    config: str, values: Mapping[str, int], memory_limit: str | None
) -> tuple[int, Callable[[], float]]:
    """The parameter count, and a function that times one step of the planned executable."""
    planning = Planning(load_config(config, values), memory_limit)
    report, executables = planning.training(reader_bytes=0)
    if executables is None:
        raise DoesNotFitError(report)
    (stage,) = planning.computations.stages
    batch = random_batch(planning.computations.batch_shapes(stage)[-1], np.random.default_rng(0))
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


def main(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", choices=_SIZE_KEYS)
    parser.add_argument("--torch_python", default=sys.executable)
    for config, key in _SIZE_KEYS.items():
        parser.add_argument(f"--{key}", type=int, help=f"for {config}")
    parser.add_argument("--memory_limit", help="also time the plan for this limit")
    parser.add_argument("--rounds", type=int, default=20)
    flags = parser.parse_args(words)
    key = _SIZE_KEYS[flags.config]
    values = {key: size} if (size := getattr(flags, key)) else {}

    contenders = {}
    for limit in dict.fromkeys([None, flags.memory_limit]):
        name = f"snugfit in {limit}" if limit else "snugfit"
        parameters, contenders[name] = snugfit_step(flags.config, values, limit)
    ours = list(contenders)
    baseline = Path(__file__).with_name(f"{flags.config}_torch.py")
    command = [flags.torch_python, str(baseline), *(f"--{k}={v}" for k, v in values.items())]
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
        ratios = [
            f"{our} takes {statistics.median(t[our] / t[name] for t in rounds):.2f} times that"
            for our in ours
            if our != name
        ]
        print(f"{name:20} {seconds:6.2f} s a step   {'; '.join(ratios)}")


if __name__ == "__main__":
    main(sys.argv[1:])
