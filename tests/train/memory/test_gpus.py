"""Planning for GPUs, on a machine without one."""

import dataclasses
import json
import os

import jax
import numpy as np
import pytest

import train
from tests.support import TOY, assert_same_step, flags, run_command, take_step
from tests.tasks import toy
from train import Levers, Sites
from train._sizes import GIB, MIB
from train.memory import _backend, _cards

needs_compiler = pytest.mark.skipif(not _cards.compiler_installed(), reason="no target extra")


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("H100", "H100"),
        ("Tesla T4", "T4"),
        ("NVIDIA GeForce RTX 3060", "RTX 3060"),
        ("4090", "RTX 4090"),
        ("a100_80GB", "A100 80GB"),
    ],
)
def test_a_card_is_found_as_people_write_it(typed, name):
    assert _cards.find_card(typed).name == name


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "h10"}, "Did you mean 'h100'"),
        ({"target": "h100", "measure": True}, "needs the card itself"),
        ({"target": "h100"}, r"pip install '\.\[target\]'"),
    ],
)
def test_a_target_that_cannot_be_served_is_refused(monkeypatch, options, cause):
    monkeypatch.setattr(_cards, "compiler_installed", lambda: False)
    with pytest.raises(train.InputError, match=cause):
        train.plan(toy.config, **options)


@pytest.mark.parametrize(("limit", "share"), [("4GiB", 0.25), ("80%", 0.8), ("20GiB", 1)])
def test_the_allocator_is_capped_to_the_limit(monkeypatch, limit, share):
    monkeypatch.setattr(_backend, "gpu_total_bytes", lambda: 16 * GIB)
    monkeypatch.setattr(os, "environ", {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.9"})
    _backend.prepare(None, limit, target=False)
    assert {k: float(v) for k, v in os.environ.items()} == {"XLA_CLIENT_MEM_FRACTION": share}


def test_an_offloaded_block_sends_its_input_to_the_host_and_keeps_its_gradient():
    levers = Levers(recompute=("layer0", "layer1"), offload=("layer1",))
    gradient = jax.grad(lambda x: Sites(levers).block("layer1", jax.numpy.sin, 2 * x).sum())
    assert "f32<host>[3,4]" in str(jax.make_jaxpr(gradient)(np.ones((3, 4), np.float32)))
    task = toy.config.task()
    assert_same_step(take_step(task, task.batch(), levers), take_step(task, task.batch()))


@needs_compiler
def test_offload_lowers_the_smallest_limit_on_an_absent_card(tmp_path):
    words = [f"--config={TOY}", *flags({"width": 1024, "layers": 2, "length": 2}), "--target=h100"]

    def report(*more):
        result = run_command("report", *words, *more, f"--json={tmp_path}/report.json")
        assert result.returncode == 0, result.stdout + result.stderr
        assert "on H100 (compiled only)" in result.stdout
        assert "workspace of cuDNN" in result.stdout
        return json.loads((tmp_path / "report.json").read_text())

    roomy = report()
    assert (roomy["compiled_only"], roomy["host_bytes"]) == (True, 0)
    assert roomy["plan"]["layout"] == dataclasses.asdict(train.Layout())
    tight = report(f"--memory_limit={roomy['peak_bytes'] - 32 * MIB}")
    assert tight["plan"]["layout"]["offload_optimizer"]
    assert tight["host_bytes"] > 4 * roomy["parameters"]
