"""Checks that the paper configs keep the limits which the manual gives for them.

    python scripts/check_limits.py [CONFIG ...] [--devices=4] [--train]

Each case is `report --measure` in a process of its own, which runs every program on random batches.
With `--train` it is a short run on the built-in sample instead, which also reads data, saves,
evaluates and draws.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from largest import largest_step

_MIB = 2**20


class Case(NamedTuple):
    config: str
    limit: str
    values: dict[str, Any]


_CASES = {
    1: [
        Case("capsnet", "224MiB", {}),
        Case("capsnet_speech", "224MiB", {}),
        Case("captioning", "2304MiB", {"batch_size": 64}),
        Case("pix2pix", "800MiB", {}),
        Case("pix2pix", "1.4GB", {"image_size": 512}),
        Case("pix2pix", "1.4GB", {"image_size": 1024}),
        Case("rnnsearch", "1440MiB", {}),
        Case("transformer", "1232MiB", {}),
    ],
    4: [
        Case("capsnet", "134MiB", {}),
        Case("capsnet_speech", "134MiB", {}),
        Case("captioning", "1689MiB", {}),
        Case("pix2pix", "500MiB", {}),
        Case("pix2pix", "700MB", {"image_size": 512}),
        Case("pix2pix", "1024MiB", {"image_size": 1024}),
        Case("rnnsearch", "768MiB", {}),
        Case("transformer", "768MiB", {}),
    ],
}


def figures(case: Case, devices: int, *, trains: bool) -> dict[str, Any]:
    """Those of the report, or of the run's summary. A refusal has no observed peak."""
    values = largest_step(case.config) | case.values
    words = [f"--config.{key}={value}" for key, value in values.items()]
    words += [f"--config={case.config}", f"--memory_limit={case.limit}", f"--devices={devices}"]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "summary.json")
        if trains:
            words += ["--steps=2", f"--workdir={folder}"]
        else:
            words = ["report", *words, "--measure", "--search_seconds=0", f"--json={file}"]
        command = [sys.executable, "-m", "train", *words]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
        return json.loads(file.read_text()) if file.exists() else {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", metavar="CONFIG", help="default: all")
    parser.add_argument("--devices", type=int, choices=_CASES, default=1)
    parser.add_argument("--train", action="store_true")
    flags, misses = parser.parse_args(), []
    cases = [
        case for case in _CASES[flags.devices] if case.config in flags.configs or not flags.configs
    ]
    if not cases:
        parser.error(f"No limit is known for {', '.join(flags.configs)}.")
    sizes = ("limit", "unplanned_peak", "peak", "observed_peak", "process_peak")
    print("| config | limit | unplanned | planned | observed | whole process | planning (s) |")
    print("|---|---|---|---|---|---|---|")
    for case in cases:
        found = figures(case, flags.devices, trains=flags.train)
        words = [case.config, *(f"{key}={value}" for key, value in case.values.items())]
        cells = [", ".join(f"`{word}`" for word in words)]
        keys = (f"{size}_bytes" for size in sizes)
        cells += [f"{found[key] / _MIB:.0f}" if key in found else "" for key in keys]
        cells += [f"{found['planning_seconds']:.0f}" if "planning_seconds" in found else ""]
        print(f"| {' | '.join(cells)} |", flush=True)
        if (
            "observed_peak_bytes" not in found
            or found["observed_peak_bytes"] > found["limit_bytes"]
        ):
            misses.append(f"{' '.join(words)} does not keep to {case.limit}.")
    sys.exit("\n".join(misses) or 0)


if __name__ == "__main__":
    main()
