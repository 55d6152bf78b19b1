"""`kill -9` at seeded random moments, half of them aimed at a save."""

import multiprocessing
import random
import time

import train
from tests.support import TOY, assert_same_run, read_lines
from train.workdir._workdir import Workdir

VALUES = {"layers": 1, "unfreeze_after": 12, "checkpoint_every": 4, "eval_every": 40}


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.is_alive()
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_twenty_kills_end_in_the_weights_of_an_unbroken_run(tmp_path):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["train.training._fit"])  # Importing is most of a start.
    rng, killed = random.Random(0), tmp_path / "killed"
    arguments = {"overrides": VALUES, "workdir": killed, "steps": 10**6}

    def started():
        return {path: path.stat().st_mtime_ns for path in killed.glob("plan.json")}

    def saving():
        return any(killed.glob("checkpoints/*.partial*"))

    inside_saves = 0
    for kill in range(20):
        before = started()
        process = context.Process(target=train.fit, args=(TOY,), kwargs=arguments)
        process.start()
        try:
            if kill % 5:  # The others die while they plan or restore.
                wait_for(lambda before=before: started() != before, process)
            time.sleep(rng.uniform(0, 0.6))
            if kill % 2 and kill % 5:
                wait_for(saving, process)
                time.sleep(rng.uniform(0, 0.1))
            assert process.is_alive()
        finally:
            process.kill()
            process.join()
        inside_saves += saving()

    reached = Workdir(killed).checkpoints.latest_step()
    assert reached >= 4
    assert inside_saves >= 4
    last = max(reached, 40) + 3
    for workdir in (killed, tmp_path / "whole"):
        train.fit(TOY, overrides=VALUES, workdir=workdir, steps=last)
    assert_same_run(killed, tmp_path / "whole", last)
    assert read_lines(killed / "evaluations.jsonl") == read_lines(
        tmp_path / "whole/evaluations.jsonl"
    )
    assert all(path.name.isdecimal() for path in (killed / "checkpoints").iterdir())
