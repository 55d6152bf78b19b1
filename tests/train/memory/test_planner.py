"""The planner against the real compiler, and its figures against real memory."""

import dataclasses
import json

import pytest
from train.memory._device import Device

import train
from tests.support import TOY, flags, planned, run_command
from tests.tasks import toy
from train import Levers
from train.common._sizes import GIB, MIB
from train.planning._planning import Planning

BIG = {"batch_size": 64, "length": 32, "width": 32, "vocabulary": 30_000}
CONFIG = dataclasses.replace(toy.config, **BIG)


def test_with_room_to_spare_a_small_step_has_no_lever():
    report = train.plan(toy.config, memory_limit="8GiB")
    assert report.peak_bytes == report.unplanned_peak_bytes
    assert all(levers == Levers() for levers in report.plan.programs.values())


def test_with_room_to_spare_a_large_step_has_the_rung_that_is_estimated_fastest():
    attempt = Planning(CONFIG, "8GiB").attempt(train.Layout(), 0, print)
    chosen = attempt.planner.choose(attempt.largest_step)
    rungs = attempt.planner.ladder(attempt.largest_step).rungs
    assert chosen.levers == min(rungs, key=lambda rung: rung.work).levers
    assert chosen.peak_bytes < 64 * 32 * 30_000 * 4 < chosen.unplanned_peak_bytes


def test_every_program_is_held_to_the_limit():
    report = train.plan(dataclasses.replace(CONFIG, unfreeze_after=5), memory_limit="128MiB")
    assert report.peak_bytes <= 128 * MIB < report.unplanned_peak_bytes
    tightened = {name for name, levers in report.plan.programs.items() if levers != Levers()}
    assert {"frozen step", "tuned step"} <= tightened
    assert {"initialise weights", "partition", "save and restore"} <= report.plan.programs.keys()


def test_the_smallest_limit_named_fits_with_an_empty_cache(tmp_path, monkeypatch):
    smallest = planned(CONFIG, "10MiB").min_bytes
    monkeypatch.setenv("SNUGFIT_CACHE", str(tmp_path))
    assert train.plan(CONFIG, memory_limit=smallest).fits


def test_it_says_what_independent_examples_would_save():
    values = {"batch_size": 512, "length": 256, "width": 64, "independent": False}
    report = planned(toy.config, "100MiB", **values)
    assert not any(levers.microbatch_size for levers in report.plan.programs.values())
    assert report.microbatched_min_bytes < report.min_bytes


def test_an_earlier_plan_is_kept_while_it_fits_and_is_exact():
    earlier = train.Plan({"tuned step": Levers(microbatch_size=32)})

    def levers(config, limit):
        report, _ = Planning(config, limit).training(0, earlier, compile_all=False)
        return report.plan.programs["tuned step"]

    assert levers(CONFIG, "8GiB") == Levers(microbatch_size=32)
    assert levers(CONFIG, "128MiB") != Levers(microbatch_size=32)
    tied = dataclasses.replace(CONFIG, independent=False)
    assert levers(tied, "8GiB").microbatch_size is None
    assert levers(tied, "8GiB") == planned(tied, "8GiB").plan.programs["tuned step"]


@pytest.mark.parametrize("limit_mib", [200, 1000])
def test_observed_memory_matches_the_plan(tmp_path, limit_mib):
    words = [f"--config={TOY}", *flags(BIG), f"--memory_limit={limit_mib}MiB", "--measure"]
    result = run_command("report", *words, f"--json={tmp_path}/report.json")
    assert result.returncode == 0, result.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["peak_bytes"] - 64 * MIB < report["observed_peak_bytes"] <= report["peak_bytes"]
    assert report["process_peak_bytes"] < (limit_mib + 768) * MIB
    assert report["seconds_per_step"] > 0


def test_a_model_larger_than_the_machine_is_refused_without_allocating_it():
    report = train.plan(toy.config, overrides={"width": 100_000}, memory_limit="1GiB")
    assert report.min_bytes > 4 * report.parameters > 600 * GIB


@pytest.mark.parametrize("devices", [1, 2])
def test_a_program_leaves_room_for_its_caller(devices):
    planning = Planning(toy.config, None, device=Device.default(devices))
    program, *_ = planning.computations.task.evaluation_programs()

    def planned_with(size):
        changed = dataclasses.replace(program, caller_bytes=size)
        return planning.inference([changed], 0)[0].programs[0]

    plain, roomy = planned_with(0), planned_with(6 * MIB)
    assert roomy.allowance_bytes - plain.allowance_bytes == 6 * MIB // devices
    assert roomy.peak_bytes - plain.peak_bytes == 6 * MIB // devices
