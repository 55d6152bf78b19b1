"""One process with several CPU devices."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from train.memory._device import Device

import train
from tests.support import TOY, flags, read_lines, run_command, trajectory
from tests.tasks import plain, toy
from train import Layout, Levers
from train.common._sizes import MIB
from train.planning._planning import Planning
from train.workdir._workdir import Workdir

WIDE = {"width": 512, "layers": 4, "length": 2}


@pytest.fixture(scope="module")
def alone():
    return trajectory(toy.config)[0]


@settings(max_examples=2)
@given(
    layout=st.builds(Layout, st.integers(2, 5), st.sampled_from(["optimizer", "weights"])),
    levers=st.builds(
        Levers,
        recompute=st.sets(st.sampled_from(["layer0", "layer1"])).map(tuple),
        chunks=st.dictionaries(st.sampled_from(["time", "examples"]), st.integers(1, 6)),
        microbatch_size=st.none() | st.integers(1, 5),
    ),
)
@example(layout=Layout(4, "data"), levers=Levers())
@example(layout=Layout(3, "weights"), levers=Levers(("layer0",), {"examples": 3}, 4))
def test_any_layout_and_levers_match_one_device(alone, layout, levers):
    assert trajectory(toy.config, layout, levers)[0] == [pytest.approx(m, rel=1e-4) for m in alone]


def test_batch_norm_keeps_the_whole_batchs_statistics():
    config = dataclasses.replace(plain.config, batch_norm=True, batch_size=7, max_length=3)
    (one, expected), (three, found) = trajectory(config), trajectory(config, Layout(3, "data"))
    assert three == [pytest.approx(metrics, rel=1e-4) for metrics in one]
    np.testing.assert_allclose(found.variables["norm/var"], expected.variables["norm/var"], 1e-5)


def test_the_least_communication_that_fits_is_taken_and_state_is_born_sharded():
    config, device = dataclasses.replace(toy.config, **WIDE), Device.default(4)

    def under(limit, compile_all=False):
        return Planning(config, limit, device=device).training(0, compile_all=compile_all)

    roomy, _ = under("1GiB")
    tighter, _ = under(roomy.peak_bytes - 1)
    planning = Planning(config, MIB, device=device)
    too_little = planning.attempt(tighter.layout, 0, print).smallest_bytes() - 1
    tightest, executables = under(too_little, compile_all=True)
    found = [report.layout.sharding for report in (roomy, tighter, tightest) if report.fits]
    assert found == ["data", "optimizer", "weights"]

    kernel = executables.initialise(0)["encoder/0/up/kernel"]
    assert [shard.data.size for shard in kernel.addressable_shards] == [kernel.size // 4] * 4


def test_offload_is_not_offered_on_cpu():
    planning = Planning(toy.config, MIB, device=Device.default(2))
    assert not any(layout.offload_optimizer for layout in planning.layouts())
    assert not planning.tightest(0, print).largest_step.may_offload


def test_a_padded_checkpoint_from_4_devices_resumes_on_1_and_8_under_another_limit(tmp_path):
    config = dataclasses.replace(toy.config, width=6)
    train.fit(config, workdir=tmp_path / "whole", steps=4)
    folder = Workdir(tmp_path / "parts")
    train.fit(config, workdir=folder.path, steps=1, devices=4, memory_limit="1GiB")
    # A stored plan is kept while it fits, so this makes the run shard its weights.
    sharded = train.Plan(layout=Layout(4, "weights"))
    (folder.path / "plan.json").write_text(json.dumps(sharded.to_json()))
    train.fit(config, workdir=folder.path, steps=2, devices=4, memory_limit="1GiB")
    assert folder.checkpoints._facts(2)["true_shapes"]["variables/words"] == [11, 6]

    expected = [
        pytest.approx(row, rel=1e-4) for row in read_lines(tmp_path / "whole/metrics.jsonl")
    ]
    for count in (1, 8):
        copy = shutil.copytree(folder.path, tmp_path / str(count))
        summary = train.fit(config, workdir=copy, steps=4, devices=count, memory_limit="90MiB")
        assert (summary["devices"], summary["limit_bytes"]) == (count, 90 * MIB)
        assert read_lines(copy / "metrics.jsonl") == expected


def test_observed_memory_per_device_matches_the_plan(tmp_path):
    sizes = flags({"batch_size": 64, "length": 32, "width": 32, "vocabulary": 30_000})
    words = [f"--config={TOY}", *sizes, "--devices=4", "--memory_limit=200MiB", "--measure"]
    result = run_command("report", *words, f"--json={tmp_path}/report.json")
    assert result.returncode == 0, result.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["devices"] == 4
    assert report["peak_bytes"] - 48 * MIB < report["observed_peak_bytes"] <= report["peak_bytes"]
    assert report["process_peak_bytes"] < (4 * 200 + 768) * MIB


def test_a_plan_stored_before_layouts_is_for_one_device():
    levers = {"recompute": ["a"], "chunks": {}, "microbatch_size": None}
    plan = train.Plan.from_json({"format_version": 1, "programs": {"train step": levers}})
    assert plan == train.Plan({"train step": Levers(("a",))}, Layout(1, "none"))


@pytest.mark.parametrize("count", [0, 5000])
def test_an_absurd_number_of_devices_is_refused(count):
    with pytest.raises(train.InputError, match="--devices must be from 1 to 1024"):
        train.plan(toy.config, devices=count)


def test_a_share_of_a_batch_goes_to_its_device():
    planning = Planning(toy.config, None, device=Device.default(4))
    slot = planning.tightest(0, print).largest_step.inputs[1]["mask"]
    rows = np.arange(42, dtype=np.float32).reshape(6, 7)
    shares = jax.device_get([shard.data for shard in slot.put(rows).addressable_shards])
    np.testing.assert_array_equal(shares, np.pad(rows, [(0, 2), (0, 0)]).reshape(4, 2, 7))
