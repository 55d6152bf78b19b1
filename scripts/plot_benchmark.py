"""Draws memory against time from the rows that `benchmark.py --json` wrote.

python scripts/plot_benchmark.py rows.json docs/benchmark.svg
"""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

_STYLES = {
    "snugfit": ("#1f6fb4", "white"),
    "snugfit in its limit": ("#1f6fb4", "#1f6fb4"),
    "PyTorch": ("#d9541e", "white"),
    "PyTorch, careful": ("#d9541e", "#d9541e"),
}
"""Edge and face, in the order of each config's rows."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("picture", type=Path)
    flags = parser.parse_args()
    rows = json.loads(flags.rows.read_text())["rows"]
    configs = list(dict.fromkeys(row["config"] for row in rows))
    figure = Figure(figsize=(9, 5.4), layout="constrained")
    for place, config in enumerate(configs, start=1):
        axes = figure.add_subplot(2, 3, place, title=config)
        own = [row for row in rows if row["config"] == config]
        for row, (label, (edge, face)) in zip(own, _STYLES.items(), strict=True):
            point = row["observed_bytes"] / 2**20, row["seconds"]
            axes.scatter(*point, 60, face, edgecolors=edge, label=label if place == 1 else None)
        axes.set_xlim(0, 1.1 * axes.get_xlim()[1])
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.grid(alpha=0.3)
    figure.supxlabel("observed peak, MiB")
    figure.supylabel("seconds a step")
    figure.legend(loc="outside upper center", ncols=len(_STYLES), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(flags.picture)


if __name__ == "__main__":
    main()
