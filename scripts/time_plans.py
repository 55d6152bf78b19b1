"""Times the plans on a config's ladders, and compares the planner's choices with the fastest.

    python scripts/time_plans.py capsnet_small transformer_small [--rounds=7] [--spacing=1.2]

The ladders are those with and without microbatches. Their plans take turns at the config's largest
step. Run it on an idle machine.
"""

import argparse
import dataclasses
import statistics
import time
from typing import Any

import jax
import numpy as np
from train.memory._analysis import compile_program
from train.memory._costs import Rung
from train.memory._plan import Layout, Levers
from train.planning._attempt import Attempt

from largest import largest_step, random_batch
from train.common._sizes import MIB
from train.planning._planning import Planning
from train.step._executables import Executables
from train.step._step import Clock, State
from train.task._config_files import load_config

_SHARES = (0.05, 0.3, 0.7, 2.0)
"""Where the limits lie between the smallest plan's peak and the unplanned step's."""


def _attempt(planning: Planning, limit_bytes: int) -> Attempt:
    limited = Planning(planning.config, f"{limit_bytes} bytes", device=planning.device)
    return limited.attempt(Layout(), 0, lambda _: None)


def _seconds(planning: Planning, plans: list[Levers], rounds: int) -> list[float]:
    """The median step of each plan, after a round of warm-up."""
    attempt = _attempt(planning, planning.limit_bytes)
    step, placed, stage = attempt.largest_step, attempt.placed, attempt.placed.stages[-1]
    codes = [compile_program(step, levers, planning.device)[0] for levers in plans]
    runners = [Executables(placed, {step.name: c}, {step.name: step.inputs}) for c in codes]
    rng, slots = np.random.default_rng(0), placed.state_slots(stage)
    batch = random_batch(placed.batch_shapes(stage)[-1], planning.config, rng)

    def fresh(slot: Any) -> jax.Array:
        return slot.put(rng.uniform(0.001, 0.02, slot.shape))

    state = State(*jax.tree.map(fresh, tuple(slots)))
    times: list[list[float]] = [[] for _ in plans]
    for _ in range(1 + rounds):
        for index in rng.permutation(len(plans)):
            started = time.perf_counter()
            state, _ = runners[index].step(stage, state, batch, Clock.at(0))
            times[index].append(time.perf_counter() - started)
    return [statistics.median(each[1:]) for each in times]


def _spaced(rungs: list[Rung], spacing: float) -> list[Rung]:
    kept = rungs[:1]
    for rung in rungs[1:]:
        if spacing * rung.held_bytes <= kept[-1].held_bytes:
            kept.append(rung)
    return kept


def compare(name: str, rounds: int, spacing: float) -> None:
    planning = Planning(load_config(name, largest_step(name)), None)
    roomy = _attempt(planning, planning.limit_bytes)
    step, planner = roomy.largest_step, roomy.planner
    ladder = planner.ladder(step)
    whole = planner.ladder(dataclasses.replace(step, independent_examples=False))
    rungs = _spaced(ladder.rungs, spacing)
    rungs += [rung for rung in _spaced(whole.rungs, spacing) if rung not in rungs]

    def peak(levers: Levers) -> int:
        return planner.peak_bytes(step, levers)

    least, most = min(map(peak, ladder.tightest)), peak(Levers())
    limits = [int(least + share * (most - least)) for share in _SHARES]
    chosen = [_attempt(planning, limit).planner.choose(step).levers for limit in limits]
    candidates = [*(rung.levers for rung in rungs), *ladder.tightest, *chosen]
    plans = [levers for i, levers in enumerate(candidates) if levers not in candidates[:i]]
    seconds = _seconds(planning, plans, rounds)

    print(f"\n{name}: MiB, estimated and measured time over the unplanned step's, and the levers")
    for rung, taken in zip(rungs, seconds, strict=False):
        ratios = f"{rung.work / rungs[0].work:.2f} {taken / seconds[0]:.2f}"
        print(f"{peak(rung.levers) / MIB:6.0f} {ratios} {rung.levers}")
    for limit, levers in zip(limits, chosen, strict=True):
        fitting = [taken for p, taken in zip(plans, seconds, strict=True) if peak(p) <= limit]
        print(
            f"In {limit / MIB:.0f} MiB, the choice takes "
            f"{seconds[plans.index(levers)] / min(fitting):.2f} times as long as the fastest of "
            f"the {len(fitting)} plans that fit.",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--spacing", type=float, default=1.2, help="skip rungs within this ratio of the last's size"
    )
    flags = parser.parse_args()
    for name in flags.configs:
        compare(name, flags.rounds, flags.spacing)


if __name__ == "__main__":
    main()
