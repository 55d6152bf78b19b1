"""Compiles configs for a GPU that need not be here, and prints what each device would hold.

    python scripts/gpu_table.py capsnet pix2pix [--target=t4] [--devices 1 4]

It needs the `target` extra. Translation is compiled for its longest sentences alone.
"""

import argparse

import train
from largest import largest_step

_MIB = 2**20


def row(name: str, devices: int, target: str) -> list[str]:
    """No config fits in 1 MiB, so the report is of its smallest plan."""
    report = train.plan(
        name,
        overrides=largest_step(name),
        memory_limit=_MIB,
        devices=devices,
        target=target,
        search_seconds=0,
    )
    host_bytes = max(program.host_bytes for program in report.programs)
    sizes = [report.unplanned_peak_bytes, report.peak_bytes, host_bytes]
    return [f"`{name}`", str(devices), *(f"{size / _MIB:,.0f}" for size in sizes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--target", default="t4")
    parser.add_argument("--devices", nargs="+", type=int, default=[1])
    flags = parser.parse_args()
    print("| config | devices | unplanned | smallest | offloaded to the host |")
    print("|---|---|---|---|---|")
    for name in flags.configs:
        for count in flags.devices:
            cells = row(name, count, flags.target)
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
