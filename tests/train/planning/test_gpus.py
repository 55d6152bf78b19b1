"""Planning for GPUs, on a machine without one."""

import dataclasses
import json
import os
import types

import jax
import numpy as np
import pytest

import train
from snugfit._xla import _cards
from snugfit.machine import Devices, prepare_process
from tests.driver import Driver, Gpu, allocator_gib
from tests.support import TOY, flags, layout_of, run_command
from tests.tasks import toy
from train.card._check import judged
from train.card._trials import Outcome
from train.cli import main
from train.common._sizes import GIB, MIB
from train.planning._planning import Planning
from train.runtime import _processes
from train.runtime._devices import start_devices
from train.workdir._plan_file import PLAN_FORMAT, plan_from

needs_compiler = pytest.mark.skipif(not _cards.installed_cuda(), reason="no target extra")
OUT_OF_MEMORY = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1 GiB."


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "h10"}, "not known.*h100"),
        ({"target": "h100", "measure": True}, "needs the card itself"),
        ({"target": "h100"}, r"pip install '\.\[target\]'"),
    ],
)
def test_a_target_that_cannot_be_served_is_refused(monkeypatch, options, cause):
    monkeypatch.setattr(_cards, "installed_cuda", lambda: None)
    _cards.stand_ins.cache_clear()
    with pytest.raises(train.InputError, match=cause):
        train.plan(toy.config, **options)


@pytest.mark.parametrize(
    ("limit", "taken"), [("4GiB", 4), ("100%", 5.5), ("24GiB", 5.5), (None, 5.5)]
)
def test_the_allocator_is_capped_to_the_limit_and_to_what_is_free(monkeypatch, limit, taken):
    Driver((6,)).install(monkeypatch)
    prepare_process(limit)
    assert allocator_gib() == taken
    Gpu({"bytes_limit": int(taken * GIB)}).install(monkeypatch)
    device = Devices.find(memory_limit=limit)
    assert device.room_bytes(0, device.limit_bytes(limit)) == taken * GIB


@needs_compiler
def test_a_real_card_and_its_target_have_the_same_default_limit(monkeypatch):
    absent = Devices.find(target="rtx3070")
    Driver((7.75,)).install(monkeypatch)
    prepare_process()
    assert allocator_gib() * GIB == absent.limit_bytes(None) == absent.limit_bytes("8GiB")


def test_a_device_with_no_statistics_needs_a_size(monkeypatch):
    Gpu(None, platform="other").install(monkeypatch)
    assert Devices.find(memory_limit="2GiB").free_bytes == 2 * GIB
    with pytest.raises(train.InputError, match="Give the memory limit as a size"):
        start_devices()


def test_a_card_that_jax_does_not_use_is_pointed_out(monkeypatch):
    Driver(capability=(6, 1)).install(monkeypatch)
    with pytest.warns(UserWarning, match=r"pip install 'jax\[cuda12\]'"):
        assert train.plan(toy.config).device == "CPU"


def test_an_accelerator_that_ran_out_is_planned_a_little_lower():
    devices = dataclasses.replace(Devices.find(), platform="other", free_bytes=GIB)
    failed = types.SimpleNamespace(peak_bytes=900 * MIB)
    report, _ = Planning(toy.config, devices, GIB).tighter_than(failed)
    assert report.limit_bytes == (900 - 64) * MIB


@pytest.mark.parametrize(
    ("variables", "visible", "cards"),
    [
        ({"STEP_TASKS_PER_NODE": "1(x2)", "LOCALID": "0"}, 4, [0, 1, 2, 3]),
        ({"STEP_TASKS_PER_NODE": "4(x2),2", "NODEID": "2", "LOCALID": "1"}, 4, [2, 3]),
        ({"STEP_TASKS_PER_NODE": "2", "LOCALID": "1", "GPUS_PER_TASK": "2"}, 2, [0, 1]),
        ({"STEP_TASKS_PER_NODE": "2", "LOCALID": "1"}, 1, [0]),
    ],
)
def test_a_slurm_task_takes_its_share_of_the_cards(monkeypatch, variables, visible, cards):
    asked = {}
    Driver((8,) * visible).install(monkeypatch)
    os.environ |= {f"SLURM_{k}": v for k, v in (variables | {"STEP_NUM_TASKS": "2"}).items()}
    monkeypatch.setattr(jax.distributed, "initialize", asked.update)
    _processes.join(None, None, None, None, None)
    assert asked["local_device_ids"] == cards


def test_an_nccl_error_in_one_process_is_not_called_a_lost_one():
    with pytest.raises(jax.errors.JaxRuntimeError, match="NCCL_DEBUG"), _processes.naming_losses():
        raise jax.errors.JaxRuntimeError("INTERNAL: NCCL operation failed")


@pytest.mark.parametrize(
    "words",
    [
        [f"--config={TOY}", "--workdir=gs://bucket/run"],
        ["sweep", f"--config={TOY}", "--grid", "seed=1,2", "--workdir=s3://bucket/run"],
        ["report", f"--config={TOY}", "--json=gs://bucket/report.json"],
        ["eval", "--workdir=gs://bucket/run"],
    ],
)
def test_an_address_never_becomes_a_local_folder(words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(words) == 2
    assert "only local paths" in capsys.readouterr().err
    with pytest.raises(train.InputError, match="only local paths"):
        train.fit(toy.config, workdir="gs://bucket/run")
    assert not list(tmp_path.iterdir())


@needs_compiler
def test_fused_attention_is_refused_for_a_card_that_is_not_here():
    with pytest.raises(train.InputError, match="--target cannot compile fused_attention"):
        train.plan("transformer_small", overrides={"fused_attention": True}, target="a100")


def test_the_card_check_runs_on_cpu(capsys):
    assert main(["card", "--only=recurrence"]) == 0
    output = capsys.readouterr().out
    assert f"jax {jax.__version__}" in output
    assert output.count("| ok |") == output.count("| recurrence |") == 2
    assert main(["card", "--only=recurence"]) == 2


@pytest.mark.parametrize(
    ("result", "observed", "verdict"),
    [(1.0, 101, "OVER THE LIMIT"), (1.01, 90, "OTHER RESULTS"), (np.nan, 90, "OTHER RESULTS")],
)
def test_the_card_check_can_fail(result, observed, verdict):
    line = judged("x", 100, Outcome([np.array([result])], 95, observed), Outcome([np.ones(1)], 200))
    assert (verdict in line.text, line.passed) == (True, False)


@needs_compiler
def test_offload_lowers_the_peak_on_an_absent_card(tmp_path):
    sizes = {"width": 1024, "layers": 2, "length": 2}
    words = [f"--config={TOY}", *flags(sizes), "--target=h100", f"--json={tmp_path}/report.json"]
    result = run_command("report", *words)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "on H100 (compiled only)" in result.stdout
    assert "workspace of cuDNN" in result.stdout
    roomy = json.loads((tmp_path / "report.json").read_text())
    assert (roomy["compiled_only"], roomy["host_bytes"]) == (True, 0)

    # An earlier layout is tried first, which spares compiling the smallest plans without offload.
    stored = {"format_version": 1, "layout": {"offload_optimizer": True}}
    config, limit = dataclasses.replace(toy.config, **sizes), roomy["peak_bytes"] - 32 * MIB
    planning = Planning(config, Devices.find(target="h100"), limit)
    tight = planning.report(plan_from(PLAN_FORMAT.migrated(stored, "plan.json")))
    assert (tight.fits, layout_of(tight)) == (True, (0, 2))
    assert max(program.host_bytes for program in tight.programs) > 4 * roomy["parameters"]
