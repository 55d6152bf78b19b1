"""A limit above what the machine has never leads to a plan that the machine cannot hold."""

import dataclasses
import json
import types

import pytest

import train
from snugfit._cpu import _host
from snugfit.machine import Devices
from tests.support import ROOT, planning_for
from tests.tasks import plain, toy
from train.cli import main
from train.common._errors import OutOfMemoryError
from train.common._sizes import GIB, MIB
from train.planning import _machine
from train.planning._functions import Functions
from train.planning._planning import Planning

WORDS = [f"--config={ROOT}/tests/tasks/plain.py", "--memory_limit=999TB"]


@pytest.fixture
def machine(monkeypatch):
    """Gives the machine that many MiB free."""

    def set_free(mib):
        monkeypatch.setattr(_host, "total_and_free_bytes", lambda: (GIB, mib * MIB))

    return set_free


def test_a_report_answers_for_the_limit_and_says_that_the_machine_has_less(
    machine, tmp_path, capsys
):
    machine(100)
    assert main(["report", *WORDS, f"--json={tmp_path}/report.json"]) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["machine_bytes"] == 100 * MIB < report["peak_bytes"]
    assert "This machine has only 100 MiB free, which is LESS" in capsys.readouterr().out


def test_training_takes_a_plan_that_the_machine_can_hold(machine, tmp_path, capsys):
    machine(100)
    summary = train.fit(plain.config, memory_limit="999TB", workdir=tmp_path / "run", steps=1)
    assert summary["peak_bytes"] <= 100 * MIB
    assert summary["limit_bytes"] == 999 * 10**12
    assert "only 100 MiB free, so the plan keeps to that" in capsys.readouterr().out


@pytest.mark.parametrize("measure", [False, True])
def test_what_the_machine_cannot_hold_is_refused(machine, tmp_path, capsys, measure):
    machine(50)
    words = ["report", "--measure", "--search_seconds=0"] * measure or [f"--workdir={tmp_path}/run"]
    assert main([*words, *WORDS]) == 3
    output = capsys.readouterr().out
    assert "Does not fit in the 50 MiB that this machine has free" in output
    assert "--config.max_length (now 128)" in output
    assert "--memory_limit" not in output
    assert not (tmp_path / "run").exists()


def test_evaluating_is_refused_too(machine):
    machine(20)
    planning = planning_for(toy.config, "999TB")
    with pytest.raises(train.DoesNotFitError) as refusal:
        planning.inference(planning.programs.task.evaluation_programs(), 0)
    assert refusal.value.report.kept_to_machine
    assert refusal.value.report.sizes["vocabulary"] == 11


def test_a_resumed_plan_stays_while_the_machine_holds_it(machine):
    def plan_with(mib, earlier=None):
        machine(mib)
        return planning_for(plain.config, "999TB").training(earlier)[0].plan

    earlier = plan_with(100)
    assert plan_with(900, earlier) == earlier != plan_with(900)
    assert plan_with(100, plan_with(900)) == earlier


def test_memory_that_compiling_took_is_not_counted_as_free(machine, monkeypatch):
    machine(900)
    plan = Functions.plan
    monkeypatch.setattr(Functions, "plan", lambda *a, **k: (plan(*a, **k), machine(100))[0])
    report, _ = planning_for(plain.config, "999TB").training()
    assert report.peak_bytes <= 100 * MIB < report.unplanned_peak_bytes


def test_cpu_devices_and_processes_share_the_machine(machine, monkeypatch):
    machine(600)
    assert _machine.room(Devices.find(2), GIB).device_bytes == 300 * MIB
    monkeypatch.setattr("train.runtime._processes.from_all", lambda value: [value] * 3)
    assert _machine.room(Devices.find(2), GIB) == (100 * MIB, 200 * MIB)


@pytest.mark.parametrize(
    ("allocator_gib", "limit_gib", "room_gib"), [(3.999, 4, 4), (15, 99, 15), (12, 4, 12)]
)
def test_a_gpu_holds_what_its_allocator_does(allocator_gib, limit_gib, room_gib):
    device = Devices("gpu", "card", 16 * GIB, allocator_gib * GIB, ())
    assert device.room_bytes(0, limit_gib * GIB) == room_gib * GIB


def test_the_host_beside_an_accelerator_must_hold_its_share(machine):
    device = dataclasses.replace(Devices.find(), platform="other", free_bytes=GIB)
    planning = Planning(toy.config, device, GIB)
    (program,) = planning.programs.task.evaluation_programs()
    machine(100)
    planning.inference([program], 60 * MIB)
    with pytest.raises(OutOfMemoryError, match=r"host needs 121 MiB .* only 100 MiB .*batch_size"):
        planning.inference([dataclasses.replace(program, caller_bytes=60 * MIB)], 60 * MIB)


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "")),
        ("0::/", "", ("memory.max", "memory.current", "")),
        (
            "4:memory:/docker/1",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ),
    ],
)
def test_a_control_group_limits_the_machine(tmp_path, monkeypatch, line, folder, names):
    files = {
        "own": f"9:cpu,cpuacct:/\n{line}",
        "job/step/memory.max": "max",
        f"./{folder}/{names[0]}": 8 * GIB,
        f"./{folder}/{names[1]}": 7 * GIB,
        f"./{folder}/memory.stat": f"{names[2]}active_file {GIB}\n{names[2]}inactive_file {GIB}",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(_host, "_CGROUPS", tmp_path)
    monkeypatch.setattr(_host, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(_host, "resident_bytes", lambda: GIB)
    memory = types.SimpleNamespace(total=64 * GIB, available=60 * GIB)
    monkeypatch.setattr(_host.psutil, "virtual_memory", lambda: memory)
    assert _host.total_and_free_bytes() == (8 * GIB, 3 * GIB)
