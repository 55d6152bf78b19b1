"""Several processes on loopback as one run."""

import contextlib
import socket
import subprocess
import time

import jax
import pytest

import train
from tests.support import TOY, command, read_lines
from train.runtime import _processes


@contextlib.contextmanager
def pair(workdir, *words):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    shared = [f"--config={TOY}", f"--workdir={workdir}", "--config.checkpoint_every=3", *words]
    shared += [f"--coordinator=127.0.0.1:{port}", "--num_processes=2", "--devices=4"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    runs = [subprocess.Popen(command(*shared, f"--process_id={i}"), **options) for i in range(2)]
    try:
        yield runs
    finally:
        for run in runs:
            with run:
                run.kill()


def test_two_processes_train_lose_one_and_resume_as_one(tmp_path):
    shared = tmp_path / "shared"
    with pair(shared, "--steps=1000000") as (leader, other):
        deadline = time.monotonic() + 300
        while not (shared / "checkpoints/6").exists():
            assert leader.poll() is None, leader.communicate()[0]
            assert time.monotonic() < deadline
            time.sleep(0.01)
        other.kill()
        output, _ = leader.communicate(timeout=120)
        assert leader.returncode != 0, output
        assert "Training in" in output
        assert "Training in" not in other.communicate()[0]

    saved = max(int(p.name) for p in (shared / "checkpoints").iterdir() if p.name.isdigit())
    assert saved >= 6
    for workdir in (shared, tmp_path / "alone"):
        train.fit(TOY, overrides={"checkpoint_every": 3}, workdir=workdir, steps=saved + 3)
    found, expected = (read_lines(tmp_path / n / "metrics.jsonl") for n in ("shared", "alone"))
    assert found == [pytest.approx(row, rel=1e-4) for row in expected]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (("127.0.0.1:1", 2, None, None), "need all of"),
        (("127.0.0.1", 2, 0, None), "must be HOST:PORT"),
        (("127.0.0.1:1", 2, 2, None), "counts from 0"),
        (("127.0.0.1:1", 2, 0, 3), "so 2 must divide it"),
    ],
)
def test_bad_flags_are_refused_before_any_connection(given, cause):
    with pytest.raises(train.InputError, match=cause):
        _processes.join(*given, None)


@pytest.mark.parametrize(
    ("variables", "joined"),
    [
        ({"SLURM_STEP_NODELIST": "localhost", "SLURM_STEP_NUM_TASKS": "2"}, [("slurm", 2)]),
        ({"SLURM_STEP_NODELIST": "localhost", "SLURM_STEP_NUM_TASKS": "1"}, []),  # salloc's shell.
        ({}, []),  # The batch script itself, outside srun.
    ],
)
def test_only_a_slurm_step_of_several_tasks_is_joined(monkeypatch, variables, joined):
    asked = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: asked.append(options))
    monkeypatch.setattr(_processes, "prepare_process", lambda *_, **__: None)
    monkeypatch.delenv("SLURM_STEP_NUM_TASKS", raising=False)
    monkeypatch.setenv("SLURM_NTASKS", "4")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    _processes.join(None, None, None, None, None)
    assert [(o["cluster_detection_method"], o["num_processes"]) for o in asked] == joined
