"""Trains, and prints the whole process's resident memory from each evaluation to the next.

    python scripts/watch_memory.py --config=pix2pix_small --steps=2000 --config.eval_every=200

The flags are those of training, without `--workdir`. A leak shows as a median that keeps rising.
Mapped libraries are left out, since Linux drops their pages when it pleases.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil

MIB = 2**20
INTERVAL_SECONDS = 0.05


def watch(flags: list[str], workdir: Path) -> dict[int, list[float]]:
    """Samples in MiB, by the number of evaluations so far."""
    log, samples = workdir / "evaluations.jsonl", defaultdict(list)
    command = [sys.executable, "-m", "train", *flags, f"--workdir={workdir}"]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            evaluations = log.read_bytes().count(b"\n") if log.exists() else 0
            memory = process.memory_info()
            samples[evaluations].append((memory.rss - memory.shared) / MIB)
            time.sleep(INTERVAL_SECONDS)
    if process.returncode:
        sys.exit(process.returncode)
    return samples


def main() -> None:
    if "--help" in sys.argv or len(sys.argv) == 1:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        # Before the first evaluation it is still planning, and after the last it is leaving.
        stretches = list(watch(sys.argv[1:], Path(folder) / "run").items())[1:-1]
    if len(stretches) < 2:
        sys.exit("That takes at least three evaluations. Lower --config.eval_every.")
    for evaluations, sizes in stretches:
        median, peak = statistics.median(sizes), max(sizes)
        print(f"After evaluation {evaluations}: median {median:.0f} MiB, peak {peak:.0f} MiB")
    first, *later = (statistics.median(sizes) for _, sizes in stretches)
    print(f"The highest later median is {max(later) / first - 1:+.2%} of the first.")


if __name__ == "__main__":
    main()
