"""One process with several CPU devices."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest

import train
from snugfit._search._recipe import UNPLANNED, Tier
from tests.support import (
    TIGHT,
    TOY,
    flags,
    layout_of,
    planning_for,
    read_lines,
    run_command,
    trajectory,
)
from tests.tasks import plain, toy
from train.common._sizes import MIB
from train.runtime._arrays import own_rows, put
from train.step._programs import Split
from train.workdir._workdir import Workdir

WIDE = {"width": 512, "layers": 4, "length": 2}


@pytest.fixture(scope="module")
def alone():
    return trajectory(toy.config)[0]


@pytest.mark.parametrize(
    ("devices", "recipe", "split"),
    [
        (4, UNPLANNED, Split()),
        (2, UNPLANNED.at(Tier(spread=1)), Split(pieces=3, microbatch_size=2)),
        (3, TIGHT.at(Tier(spread=2)), Split(microbatch_size=4)),
    ],
)
def test_any_layout_and_split_match_one_device(alone, devices, recipe, split):
    found, _ = trajectory(toy.config, devices, recipe, split)
    assert found == [pytest.approx(metrics, rel=1e-4) for metrics in alone]


def test_batch_norm_keeps_the_whole_batchs_statistics():
    config = dataclasses.replace(plain.config, batch_norm=True, batch_size=7, max_length=3)
    (one, expected), (three, found) = trajectory(config), trajectory(config, 3, UNPLANNED)
    assert three == [pytest.approx(metrics, rel=1e-4) for metrics in one]
    np.testing.assert_allclose(found.variables["norm/var"], expected.variables["norm/var"], 1e-5)


def test_the_least_communication_that_fits_is_taken_and_state_is_born_sharded():
    planning = planning_for(dataclasses.replace(toy.config, **WIDE), "1GiB", devices=4)
    roomy = planning.report()
    planning.limit_bytes = roomy.peak_bytes - 12 * MIB
    tighter = planning.report()
    planning.limit_bytes = planning.smallest_bytes()
    tightest, executables = planning.training()
    assert [layout_of(report) for report in (roomy, tighter)] == [(0, 0), (1, 0)]
    assert layout_of(tightest) in [(2, 0), (3, 0)]

    kernel = executables.initialise(0)["encoder/0/up/kernel"]
    assert [shard.data.size for shard in kernel.addressable_shards] == [kernel.size // 4] * 4


def test_a_sharded_checkpoint_from_4_devices_resumes_on_1_and_8_under_another_limit(tmp_path):
    config = dataclasses.replace(toy.config, width=32)
    train.fit(config, workdir=tmp_path / "whole", steps=4)
    folder = Workdir(tmp_path / "parts")
    train.fit(config, workdir=folder.path, steps=1, devices=4, memory_limit="1GiB")
    # A plan of version 1 keeps its layout, so this makes the run shard its weights.
    layout = {"devices": 4, "sharding": "weights", "offload_optimizer": False}
    programs = {"tuned step": {"recompute": ["layer0"]}}
    earlier = {"format_version": 1, "programs": programs, "layout": layout}
    (folder.path / "plan.json").write_text(json.dumps(earlier))
    train.fit(config, workdir=folder.path, steps=2, devices=4, memory_limit="1GiB")
    assert folder.plan().functions["tuned step"].recipe["spread"] == 2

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


@pytest.mark.parametrize("count", [0, 5000])
def test_an_absurd_number_of_devices_is_refused(count):
    with pytest.raises(train.InputError, match="--devices must be from 1 to 1024"):
        train.plan(toy.config, devices=count)


def test_a_share_of_a_batch_goes_to_its_device():
    planning = planning_for(plain.config, devices=4)
    place = planning.functions.plan(planning.limit_bytes).places["train step"][1]
    rows = np.random.default_rng(0).random(place.shape, np.float32)
    shares = jax.device_get([shard.data for shard in put(place, rows).addressable_shards])
    np.testing.assert_array_equal(shares, rows.reshape(4, 4, 128, 48))
    assert own_rows(place) == range(16)
