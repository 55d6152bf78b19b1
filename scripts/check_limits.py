"""Sets planned beside observed peaks, for each config at three limits.

    python scripts/check_limits.py [CONFIG ...]

The limits are the smallest that fits, the peak with no limit, and halfway between. The observed
peak is the larger of two processes': `report --measure`, which runs every program, and a short run
on the built-in sample, which also reads data, saves, evaluates and draws.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

from largest import largest_step
from train.common._sizes import MIB
from train.planning._planning import Planning
from train.task._binding import bind
from train.task._config_files import load_config
from train.task._namesakes import built_in_names

_CLOSE_SHARE, _CLOSE_MIB = 0.1, 32
_SMALL_MIB, _MANY_SAVES = 512, ["--steps=10", "--config.checkpoint_every=1"]
"""The first ten saves take about 10 MiB of the allowance, which shows in a small limit."""


def limits(name: str) -> list[int]:
    """In MiB. They hold for the config's own sizes, and for those that its sample gives it."""
    config = load_config(name, largest_step(name))
    bound = bind(config, None, {}, skip_bad=False)
    least = most = 0
    for planning in (Planning(config, None), Planning(bound.config, None, bound.vocabulary)):
        reader_bytes = bound.data.reader_bytes
        least = max(least, planning.tightest(reader_bytes, lambda _: None).smallest_bytes())
        most = max(most, planning.training(reader_bytes, compile_all=False)[0].peak_bytes)
    return [math.ceil(size / MIB) for size in (least, (least + most) / 2, most)]


def peaks(name: str, limit: int) -> tuple[float, float, float]:
    """In MiB: planned, observed in every program, and observed in a run."""
    words = [f"--config.{key}={value}" for key, value in largest_step(name).items()]
    words += [f"--config={name}", f"--memory_limit={limit}MiB"]
    length = _MANY_SAVES if limit < _SMALL_MIB else ["--steps=3"]
    with tempfile.TemporaryDirectory() as folder:
        report, summary = Path(folder, "report.json"), Path(folder, "run", "summary.json")
        for command in (
            ["report", *words, "--measure", f"--json={report}"],
            [*words, *length, f"--workdir={summary.parent}"],
        ):
            subprocess.run(
                [sys.executable, "-m", "train", *command], stdout=subprocess.DEVNULL, check=True
            )
        measured, trained = (json.loads(file.read_text()) for file in (report, summary))
    return (
        max(measured["peak_bytes"], trained["peak_bytes"]) / MIB,
        measured["observed_peak_bytes"] / MIB,
        trained["observed_peak_bytes"] / MIB,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", metavar="CONFIG", help="default: all")
    names, misses = parser.parse_args().configs or built_in_names("configs"), []
    print("| config | limit | planned | every program | a run |\n|---|---|---|---|---|")
    for name in names:
        for limit in limits(name):
            planned, *observed = found = peaks(name, limit)
            print(f"| `{name}` | {limit} | {' | '.join(f'{x:.0f}' for x in found)} |", flush=True)
            if max(observed) > limit:
                misses.append(f"{name} is over its limit of {limit} MiB.")
            if abs(max(observed) - planned) > max(_CLOSE_SHARE * planned, _CLOSE_MIB):
                misses.append(f"{name} in {limit} MiB is far from its plan.")
    sys.exit("\n".join(misses) or 0)


if __name__ == "__main__":
    main()
