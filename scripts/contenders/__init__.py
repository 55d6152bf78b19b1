"""The processes of the benchmarks. Each is built from a line of JSON, and then answers calls."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

_CLONE = Path(__file__).resolve().parents[2]


class Contender:
    """`contenders.MODULE` in a process of its own. Calling it calls a method there."""

    def __init__(self, python: str, module: str, **arguments: Any) -> None:
        given = filter(None, [os.getenv("PYTHONPATH")])
        paths = os.pathsep.join([str(_CLONE / "scripts"), str(_CLONE), *given])
        self._module = module
        self._process = subprocess.Popen(
            [python, "-m", f"contenders.{module}", json.dumps(arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=_CLONE,
            env=os.environ | {"PYTHONPATH": paths},
        )

    def __call__(self, method: str) -> Any:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        print(method, file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            sys.exit(f"The {self._module} process ended with status {self._process.wait()}.")
        return json.loads(answer)

    def close(self) -> None:
        self._process.communicate()


def timed_turns(
    contenders: Mapping[str, Contender], baseline: str, rounds: int, turn_seconds: float
) -> list[dict[str, Any]]:
    """For each contender, its facts, its median time, and its median ratio to the baseline's."""
    times = [
        {name: _turn(contender, turn_seconds) for name, contender in contenders.items()}
        for _ in range(rounds)
    ]
    return [
        {
            "contender": name,
            "seconds": statistics.median(each[name] for each in times),
            "ratio": statistics.median(each[name] / each[baseline] for each in times),
            **contender("facts"),
        }
        for name, contender in contenders.items()
    ]


def _turn(contender: Contender, least_seconds: float) -> float:
    """The median of a few steps in a row, as in training, without the first.

    That one finds its caches cold and, in a virtual machine, its pages handed back to the host.
    """
    times = [contender("step")["seconds"] for _ in range(2)]
    while sum(times) < least_seconds:
        times.append(contender("step")["seconds"])
    return statistics.median(times[1:])


def serve(build: Callable[..., object]) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    served = build(**json.loads(sys.argv[1]))
    for line in sys.stdin:
        print(json.dumps(getattr(served, line.strip())()), file=answers, flush=True)
