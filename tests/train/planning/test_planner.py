"""The planner against the real compiler, and its figures against real memory."""

import dataclasses
import json

import pytest

import train
from tests.support import TOY, flags, planned, planning_for, run_command
from tests.tasks import plain, toy
from train.common._sizes import GIB, MIB

BIG = {"batch_size": 64, "length": 32, "width": 32, "vocabulary": 30_000}
CONFIG = dataclasses.replace(toy.config, **BIG)


def test_with_room_to_spare_a_small_step_has_no_lever():
    report = train.plan(toy.config, memory_limit="8GiB")
    assert report.peak_bytes == report.unplanned_peak_bytes
    assert not any(program.uses_levers for program in report.programs)


def test_every_program_is_held_to_the_limit():
    report = train.plan(dataclasses.replace(CONFIG, unfreeze_after=5), memory_limit="128MiB")
    assert report.peak_bytes <= 128 * MIB < report.unplanned_peak_bytes
    tightened = {program.name for program in report.programs if program.uses_levers}
    assert {"frozen step", "tuned step"} <= tightened
    assert {"initialise weights", "partition", "save and restore"} <= {
        p.name for p in report.programs
    }


def test_the_smallest_limit_named_fits_with_an_empty_cache(tmp_path, monkeypatch):
    smallest = planned(CONFIG, "10MiB").min_bytes
    monkeypatch.setenv("SNUGFIT_CACHE", str(tmp_path))
    assert train.plan(CONFIG, memory_limit=smallest).fits


def test_what_no_pass_can_split_takes_microbatches_or_is_told_what_they_would_save():
    def report(**values):
        return planned(plain.config, "100MiB", opaque=True, **values)

    (step,) = [program for program in report().programs if program.split.microbatch_size]
    assert (step.name, step.peak_bytes <= 100 * MIB) == ("train step", True)
    tied = report(batch_norm=True)
    assert not any(program.split.microbatch_size for program in tied.programs)
    assert tied.microbatched_min_bytes < 100 * MIB < tied.min_bytes


def test_an_earlier_plan_is_kept_while_it_fits():
    tight, roomy = (planned(CONFIG, limit).plan for limit in ("128MiB", "8GiB"))
    assert planning_for(CONFIG, "8GiB").report(tight).plan == tight != roomy
    assert planning_for(CONFIG, "128MiB").report(roomy).plan == tight


def test_a_second_plan_compiles_nothing(monkeypatch):
    first = train.plan(plain.config, memory_limit="128MiB").to_json()
    assert first["peak_bytes"] < 128 * MIB < first["unplanned_peak_bytes"]
    monkeypatch.delattr("snugfit._compiler.compile_lowered")
    second = train.plan(plain.config, overrides={"seed": 5}, memory_limit="128MiB").to_json()
    assert second["programs"] == first["programs"]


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
    planning = planning_for(toy.config, None, devices)
    program, *_ = planning.programs.task.evaluation_programs()

    def planned_with(size):
        changed = dataclasses.replace(program, caller_bytes=size)
        return planning.inference([changed], 0)[0].programs[0]

    plain, roomy = planned_with(0), planned_with(6 * MIB)
    assert roomy.allowance_bytes - plain.allowance_bytes == 6 * MIB // devices
    assert roomy.peak_bytes - plain.peak_bytes == 6 * MIB // devices
