"""Times training steps under `jax.jit`, under `snugfit.jit` at several limits, and tuned by hand.

    python scripts/benchmark_steps.py steps.py gpt=512MiB,1GiB,none "resnet(blocks=6)=512MiB"
    python scripts/benchmark_steps.py steps.py stacked=384MiB --plain "stacked(matmul=True)"

Each name is a function in the file that returns `(step, make_arguments)`. The step maps
`(params, state, batch)` to `(loss, params, state)`. A function of the same name in `--by_hand` is
its tuned form, which is compiled with snugfit's compiler options. snugfit is then also timed in the
limit that this form needs. Where a limit is too small, it is timed in the smallest that fits.

Each contender is a process of its own, with an empty cache, and they take turns. They use a GPU if
there is one. Run it on an idle Linux machine.
"""

import argparse
import contextlib
import math
import os
import runpy
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from contenders import Contender, timed_turns
from rows import MIB, save

_PLAIN, _BY_HAND, _MATCHED = "jax.jit", "by hand", "snugfit at that peak"
_COLUMNS = "step", "contender", "step (ms)", "ratio", "planned MiB", "observed MiB", "planning (s)"
_LOSS_TOLERANCE = 2e-3
"""It leaves room for another dropout mask and for TF32. `check_steps.py results` is exact."""


def timed(call: str, limits: list[str], flags: argparse.Namespace) -> list[dict[str, Any]]:
    """A row for each contender. Ratios are to the first."""
    name = call.split("(")[0]
    plain = next((form for form in flags.plain if form.split("(")[0] == name), call)
    entries: dict[str, tuple[str, str, str | None]] = {}
    if name not in flags.too_large:
        entries[_PLAIN] = plain, _PLAIN, None
    if name in runpy.run_path(str(flags.by_hand)):
        entries[_BY_HAND] = call, _BY_HAND, None
        entries[_MATCHED] = call, "snugfit", None
    for limit in limits:
        unlimited = limit.lower() == "none"
        title = "snugfit" if unlimited else f"snugfit in {limit}"
        entries[title] = call, "snugfit", None if unlimited else limit
    files = {"file": str(flags.file.resolve()), "by_hand": str(flags.by_hand.resolve())}
    contenders: dict[str, Contender] = {}
    losses = {}
    with contextlib.ExitStack() as stack:
        for title, (form, how, size) in entries.items():
            os.environ["SNUGFIT_CACHE"] = stack.enter_context(tempfile.TemporaryDirectory())
            if title == _MATCHED:
                size = f"{math.ceil(contenders[_BY_HAND]('facts')['needed_bytes'] / MIB)}MiB"
            given: dict[str, Any] = files | {"call": form, "how": how, "limit": size}
            contenders[title] = Contender(sys.executable, "step", **given)
            stack.callback(contenders[title].close)
            losses[title] = contenders[title]("step")["loss"]
        rows = timed_turns(contenders, next(iter(contenders)), flags.rounds, flags.turn_seconds)
    first = next(iter(losses.values()))
    if any(not abs(loss / first - 1) <= _LOSS_TOLERANCE for loss in losses.values()):
        sys.exit(f"The first losses of {call} differ: {losses}")
    return [{"subject": call, **row} for row in rows]


def _cells(row: dict[str, Any]) -> list[str]:
    planned = row.get("planned_bytes") or row.get("needed_bytes")
    return [
        f"`{row['subject']}`",
        row["contender"],
        f"{1000 * row['seconds']:,.1f}",
        f"{row['ratio']:.2f}",
        f"{planned / MIB:,.0f}" if planned else "",
        f"{row['observed_bytes'] / MIB:,.0f}",
        f"{row['planning_seconds']:.0f}",
    ]


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("cases", nargs="+", metavar="NAME[=LIMIT,...]")
    parser.add_argument("--by_hand", type=Path, default=Path(__file__).with_name("by_hand.py"))
    parser.add_argument("--plain", nargs="+", default=[], help="forms for jax.jit to run instead")
    parser.add_argument("--too_large", nargs="+", default=[], help="names that jax.jit cannot run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--turn_seconds", type=float, default=2.5, help="the least for one turn")
    parser.add_argument("--json", type=Path, help="also write the rows here")
    parser.add_argument("--plot", type=Path, help="also draw memory against time, as SVG or PNG")
    flags = parser.parse_args()
    print(f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|")
    rows: list[dict[str, Any]] = []
    ratios: dict[str, list[float]] = {_PLAIN: [], _BY_HAND: []}
    for case in flags.cases:
        has_limits = "=" in case.rpartition(")")[2]
        call, _, limits = case.rpartition("=") if has_limits else (case, "", "none")
        found = timed(call, limits.split(","), flags)
        print(*(f"| {' | '.join(_cells(row))} |" for row in found), sep="\n", flush=True)
        save(rows := rows + found, flags.json, flags.plot)
        by_name = {row["contender"]: row["ratio"] for row in found}
        if _PLAIN in by_name:
            ours = (ratio for name, ratio in by_name.items() if name not in (*ratios, _MATCHED))
            ratios[_PLAIN].append(next(ours))
        if _BY_HAND in by_name:
            ratios[_BY_HAND].append(by_name[_MATCHED] / by_name[_BY_HAND])
    print(f"\nDevice: {rows[0]['device']}. As a geometric mean, snugfit's time is:")
    words = {_PLAIN: "jax.jit's, in each step's first limit", _BY_HAND: "that by hand, at its peak"}
    for name, values in ratios.items():
        if values:
            print(f"- {statistics.geometric_mean(values):.2f} times {words[name]}")


if __name__ == "__main__":
    main()
