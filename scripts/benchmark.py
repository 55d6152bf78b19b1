"""Times the paper configs beside their PyTorch baselines, or checks that both sides agree.

    python scripts/benchmark.py [CONFIG ...] --torch_python=PYTHON_WITH_TORCH [--check]

Each contender is a process of its own, and they take turns. They use a GPU if snugfit finds one.
Run it on an idle Linux machine. Even the ratios depend on the processor.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contenders import Contender, timed_turns
from largest import largest_step
from rows import MIB, save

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
_FORMS = {"eager": "PyTorch", "careful": "PyTorch, careful", "compiled": "PyTorch, compiled"}
_BASELINE = _FORMS["eager"]


@dataclass(frozen=True)
class Match:
    """The contenders for one config."""

    config: str
    values: dict[str, Any]
    torch_python: str
    forms: Sequence[str]
    rounds: int
    turn_seconds: float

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
            for form in self.forms:
                theirs = {"form": form, "on_gpu": facts["device"] != "CPU"}
                found[_FORMS[form]], _ = start(self.torch_python, "pytorch", **theirs)
            yield found

    def agrees(self) -> bool:
        with self.started([None], check=True) as contenders:
            loss = contenders["snugfit"]("step")["loss"]
            contenders["snugfit"]("share_gradients")
            results = {_FORMS[form]: contenders[_FORMS[form]]("compare") for form in self.forms}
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

    def timed(self, limit: str) -> list[dict[str, Any]]:
        """A row for each contender."""
        with self.started([None, limit], check=False) as contenders:
            rows = timed_turns(contenders, _BASELINE, self.rounds, self.turn_seconds)
            rate, work = (contenders[_BASELINE](what) for what in ("matmul_rate", "arithmetic"))
        return [{"subject": self.config, "flops": work, "matmul_rate": rate, **row} for row in rows]


def table_row(row: dict[str, Any]) -> str:
    rate, ours = row["flops"] / row["seconds"], "planned_bytes" in row
    cells = [
        f"`{row['subject']}`",
        row["contender"],
        f"{row['seconds']:.3g} s",
        f"{row['ratio']:.2f}",
        f"{rate / 1e9:.0f} of {row['matmul_rate'] / 1e9:.0f}",
        f"{row['planned_bytes'] / MIB:.0f}" if ours else "",
        f"{row['observed_bytes'] / MIB:.0f}",
        f"{row['planning_seconds']:.0f} s" if ours else "",
    ]
    return f"| {' | '.join(cells)} |"


def main(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", metavar="CONFIG", help="default: all six")
    parser.add_argument("--torch_python", default=sys.executable)
    parser.add_argument("--check", action="store_true", help="compare losses and gradients instead")
    parser.add_argument("--image_size", type=int)
    parser.add_argument("--batch_size", type=int)
    parser.add_argument("--memory_limit", help="in place of each config's usual limit")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--turn_seconds", type=float, default=2.5, help="the least for one turn")
    parser.add_argument("--without", nargs="+", choices=["careful", "compiled"], default=[])
    parser.add_argument("--json", type=Path, help="also write the rows here")
    parser.add_argument("--plot", type=Path, help="also draw memory against time, as SVG or PNG")
    flags = parser.parse_args(words)
    if unknown := [name for name in flags.configs if name not in _LIMITS]:
        parser.error(f"{unknown[0]} has no baseline. Choose from: {', '.join(_LIMITS)}")
    sizes = {key: size for key in ("image_size", "batch_size") if (size := getattr(flags, key))}

    def match(config: str) -> Match:
        checked = {"batch_size": _CHECKED_BATCH} | _CHECKED.get(config, {}) if flags.check else {}
        values = largest_step(config) | checked | sizes
        forms = [form for form in _FORMS if form not in flags.without]
        return Match(config, values, flags.torch_python, forms, flags.rounds, flags.turn_seconds)

    matches = [match(config) for config in flags.configs or _LIMITS]
    if flags.check:
        differing = [each.config for each in matches if not each.agrees()]
        sys.exit(f"The two sides differ for {', '.join(differing)}." if differing else 0)
    print("| config | contender | step | ratio | GFLOP/s | planned MiB | observed MiB | planning |")
    print("|---|---|---|---|---|---|---|---|")
    rows: list[dict[str, Any]] = []
    ratios, slowdowns = [], []
    for each in matches:
        found = each.timed(flags.memory_limit or _LIMITS[each.config])
        print(*map(table_row, found), sep="\n", flush=True)
        save(rows := rows + found, flags.json, flags.plot)
        fastest = min(row["ratio"] for row in found if row["contender"] in _FORMS.values())
        ratios.append(found[0]["ratio"] / fastest)
        slowdowns.append(found[1]["ratio"] / found[0]["ratio"])
    mean = statistics.geometric_mean(ratios)
    print(f"\nWith no limit, the geometric mean over the fastest PyTorch is {mean:.2f}.")
    print(f"In its limit, a step takes at most {max(slowdowns):.2f} times as long as with none.")


if __name__ == "__main__":
    main(sys.argv[1:])
