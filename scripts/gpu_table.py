"""Compiles configs for a GPU that need not be here, and prints what each device would hold.

    python scripts/gpu_table.py capsnet pix2pix [--target=t4] [--devices 1 4]

It needs the `target` extra. Translation is compiled for its longest sentences alone.
"""

import argparse

from train.memory._device import Device
from train.memory._plan import Layout

from largest import largest_step
from train.common._sizes import MIB, format_size
from train.planning._planning import Planning
from train.task._config_files import load_config


def row(name: str, device: Device) -> list[str]:
    config = load_config(name, largest_step(name))
    roomy, _ = Planning(config, None, device=device).training(0, compile_all=False)
    cramped = Planning(config, MIB, device=device)

    def smallest(layout: Layout) -> int:
        report, _ = cramped.attempt(layout, 0, lambda _: None).plan({}, compile_all=False)
        return report.peak_bytes

    *_, resident, offloaded = cramped.layouts()
    sizes = [roomy.unplanned_peak_bytes, smallest(resident), smallest(offloaded)]
    return [f"`{name}`", str(device.count), *map(format_size, sizes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--target", default="t4")
    parser.add_argument("--devices", nargs="+", type=int, default=[1])
    flags = parser.parse_args()
    print("| config | devices | unplanned | smallest | with the optimiser on the host |")
    print("|---|---|---|---|---|")
    for name in flags.configs:
        for count in flags.devices:
            cells = row(name, Device.default(count, target=flags.target))
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
