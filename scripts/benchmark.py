"""Times the paper configs beside their PyTorch baselines, or checks that both sides agree.

    python scripts/benchmark.py [CONFIG ...] --torch_python=PYTHON_WITH_TORCH [--check]
    python scripts/benchmark.py [CONFIG ...] --release=CLONE_OF_AN_EARLIER_COMMIT

Each contender is a process of its own, and they take turns. They use a GPU if snugfit finds one.
Run it on an idle Linux machine. Even the ratios depend on the processor.
"""

import argparse
import contextlib
import json
import math
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contenders import Contender
from largest import largest_step

_LIMITS = {
    "capsnet": "224MiB",
    "capsnet_speech": "224MiB",
    "captioning": "2816MiB",
    "pix2pix": "1000MiB",
    "rnnsearch": "1536MiB",
    "transformer": "1536MiB",
}
_CHECKED: dict[str, dict[str, Any]] = {
    "captioning": {"dropout": 0, "encoder_dropout": 0},
    "pix2pix": {"dropout": 0, "batch_size": 1},
    "transformer": {"dropout": 0},
}
"""The two sides cannot draw the same masks."""
_CHECKED_BATCH = 3
_LOSS_TOLERANCE, _GRADIENT_TOLERANCE = 1e-5, 1e-2
"""Rounding flips a few ReLUs and maxima, which moves a gradient far more than the loss."""
_BASELINE, _CAREFUL = "PyTorch", "PyTorch, careful"
_TURN_SECONDS = 2.5
_MIB = 2**20


@dataclass(frozen=True)
class Match:
    """The contenders for one config."""

    config: str
    values: dict[str, Any]
    torch_python: str

    @contextlib.contextmanager
    def started(self, limits: Sequence[str | None], *, check: bool) -> Iterator[dict[str, Any]]:
        """One after another, so that planning has the machine to itself."""
        with contextlib.ExitStack() as stack:
            common: dict[str, Any] = {
                "config": self.config,
                "folder": stack.enter_context(tempfile.TemporaryDirectory()),
            }

            def start(python: str, module: str, **arguments: Any) -> tuple[Contender, Any]:
                contender = Contender(python, module, **common, **arguments)
                stack.callback(contender.close)
                return contender, contender("facts")

            found = {}
            for limit in limits:
                name = f"snugfit in {limit}" if limit else "snugfit"
                ours = {"values": self.values, "limit": limit, "check": check}
                found[name], facts = start(sys.executable, "snugfit", **ours)
            found["snugfit"]("share")
            for name in (_BASELINE, _CAREFUL):
                theirs = {"careful": name == _CAREFUL, "on_gpu": facts["device"] != "CPU"}
                found[name], _ = start(self.torch_python, "pytorch", **theirs)
            yield found

    def agrees(self) -> bool:
        with self.started([None], check=True) as contenders:
            loss = contenders["snugfit"]("step")["loss"]
            contenders["snugfit"]("share_gradients")
            results = {name: contenders[name]("compare") for name in (_BASELINE, _CAREFUL)}
        agreed = True
        for name, found in results.items():
            off = abs(found["loss"] / loss - 1)
            agreed &= off <= _LOSS_TOLERANCE and found["error"] <= _GRADIENT_TOLERANCE
            print(
                f"{self.config}, {name}: the loss differs by {off:.0e}, and a gradient by at most "
                f"{found['error']:.0e} ({found['array']}).",
                flush=True,
            )
        return agreed

    def timed(self, limit: str, rounds: int) -> list[dict[str, Any]]:
        """A row for each contender."""
        with self.started([None, limit], check=False) as contenders:
            steps = [
                {name: _turn(contender) for name, contender in contenders.items()}
                for _ in range(rounds)
            ]
            facts = {name: contender("facts") for name, contender in contenders.items()}
            rate, work = (contenders[_BASELINE](what) for what in ("matmul_rate", "arithmetic"))
        return [
            {
                "config": self.config,
                "contender": name,
                "seconds": statistics.median(step[name] for step in steps),
                "ratio": statistics.median(step[name] / step[_BASELINE] for step in steps),
                "flops": work,
                "matmul_rate": rate,
                **facts[name],
            }
            for name in facts
        ]

    def beside(self, release: Path, limit: str | None, rounds: int) -> float:
        """Our step's time over that of an earlier release, which it also prints as a row."""
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            given = {"values": self.values, "limit": limit, "folder": folder, "check": False}
            sides = []
            for place in ({}, {"clone": release.resolve()}):
                options: dict[str, Any] = place | given
                sides.append(Contender(sys.executable, "snugfit", config=self.config, **options))
                stack.callback(sides[-1].close)
                sides[-1]("facts")
            steps = [[*map(_turn, sides)] for _ in range(rounds)]
            facts = sides[0]("facts")
        ours, theirs = map(statistics.median, zip(*steps, strict=True))
        ratio = statistics.median(new / old for new, old in steps)
        sizes = (f"{facts[f'{kind}_bytes'] / _MIB:.0f}" for kind in ("planned", "observed"))
        cells = [f"`{self.config}`", limit or "none", *sizes, f"{ours:.2f} s", f"{theirs:.2f} s"]
        print(f"| {' | '.join(cells)} | {ratio:.2f} |", flush=True)
        return ratio


def _compare(matches: Sequence[Match], release: Path, limit: str | None, rounds: int) -> None:
    print("| config | limit | planned MiB | observed MiB | step | the release's | ratio |")
    print("|---|---|---|---|---|---|---|")
    free = [each.beside(release, None, rounds) for each in matches]
    held = [each.beside(release, limit or _LIMITS[each.config], rounds) for each in matches]
    means = [statistics.geometric_mean(ratios) for ratios in (free, held)]
    print("\nThe geometric mean is {:.2f} with no limit, and {:.2f} in the limits.".format(*means))


def _turn(contender: Contender) -> float:
    """The last of a few steps in a row, as in training.

    The first finds its caches cold and, in a virtual machine, its pages handed back to the host.
    """
    times = [contender("step")["seconds"] for _ in range(2)]
    while sum(times) < _TURN_SECONDS:
        times.append(contender("step")["seconds"])
    return times[-1]


def table_row(row: dict[str, Any]) -> str:
    rate, ours = row["flops"] / row["seconds"], "planned_bytes" in row
    cells = [
        f"`{row['config']}`",
        row["contender"],
        f"{row['seconds']:.2f} s",
        f"{row['ratio']:.2f}",
        f"{rate / 1e9:.0f} of {row['matmul_rate'] / 1e9:.0f}",
        f"{row['planned_bytes'] / _MIB:.0f}" if ours else "",
        f"{row['observed_bytes'] / _MIB:.0f}",
        f"{row['planning_seconds']:.0f} s" if ours else "",
    ]
    return f"| {' | '.join(cells)} |"


def main(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", metavar="CONFIG", help="default: all six")
    parser.add_argument("--torch_python", default=sys.executable)
    parser.add_argument("--check", action="store_true", help="compare losses and gradients instead")
    parser.add_argument("--release", type=Path, help="compare with this clone, not with PyTorch")
    parser.add_argument("--image_size", type=int)
    parser.add_argument("--batch_size", type=int)
    parser.add_argument("--memory_limit", help="in place of each config's usual limit")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, help="also write the rows here")
    flags = parser.parse_args(words)
    if unknown := [name for name in flags.configs if name not in _LIMITS]:
        parser.error(f"{unknown[0]} has no baseline. Choose from: {', '.join(_LIMITS)}")
    sizes = {key: size for key in ("image_size", "batch_size") if (size := getattr(flags, key))}

    def match(config: str) -> Match:
        checked = {"batch_size": _CHECKED_BATCH} | _CHECKED.get(config, {}) if flags.check else {}
        return Match(config, largest_step(config) | checked | sizes, flags.torch_python)

    matches = [match(config) for config in flags.configs or _LIMITS]
    if flags.release:
        return _compare(matches, flags.release, flags.memory_limit, flags.rounds)
    if flags.check:
        differing = [each.config for each in matches if not each.agrees()]
        sys.exit(f"The two sides differ for {', '.join(differing)}." if differing else 0)
    print("| config | contender | step | ratio | GFLOP/s | planned MiB | observed MiB | planning |")
    print("|---|---|---|---|---|---|---|---|")
    rows: list[dict[str, Any]] = []
    for each in matches:
        found = each.timed(flags.memory_limit or _LIMITS[each.config], flags.rounds)
        print(*map(table_row, found), sep="\n", flush=True)
        rows += found
        if flags.json:
            flags.json.write_text(json.dumps({"format_version": 1, "rows": rows}, indent=2))
    logs = [math.log(row["ratio"]) for row in rows if row["contender"] == "snugfit"]
    print(f"\nWith no limit, the ratios' geometric mean is {math.exp(statistics.mean(logs)):.2f}.")


if __name__ == "__main__":
    main(sys.argv[1:])
