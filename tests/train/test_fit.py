import dataclasses
import json
import signal
import subprocess
import time

import jax
import numpy as np
import pytest

import train
from tests.support import (
    PLAIN,
    TOY,
    arrays,
    assert_same_run,
    command,
    flags,
    planned,
    read_lines,
    run_command,
)
from tests.tasks import toy
from train.common._sizes import MIB
from train.workdir._workdir import Workdir

CONFIG = dataclasses.replace(toy.config, unfreeze_after=4, checkpoint_every=4, eval_every=3)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    train.fit(CONFIG, workdir=workdir)
    return workdir


def test_the_workdir_holds_what_the_manual_says(unbroken):
    rows = read_lines(unbroken / "metrics.jsonl")
    assert [row["step"] for row in rows] == list(range(1, 11))
    assert rows[0].keys() == {"step", "loss", "grad_norm", "learning_rate", "tokens", "size"}
    # The head's schedule is 1 / (1 + epoch), and the encoder joins at step 5.
    rates = [0.01 / (1 + step * 6 / 20) for step in range(10)]
    assert [row["learning_rate"] for row in rows] == pytest.approx(rates, rel=1e-5)
    assert [row.get("learning_rate/encoder") for row in rows[3:5]] == [None, 0.1]
    assert [row["step"] for row in read_lines(unbroken / "evaluations.jsonl")] == [3, 6, 9, 10]
    assert {path.name for path in (unbroken / "checkpoints").iterdir()} == {"8", "10"}
    assert b"train/grad_norm" in next((unbroken / "tensorboard").iterdir()).read_bytes()
    assert "&lt;script&gt;" in (unbroken / "index.html").read_text()
    stored = {
        n: json.loads((unbroken / f"{n}.json").read_text()) for n in ("config", "plan", "summary")
    }
    assert [value["format_version"] for value in stored.values()] == [3, 2, 1]
    summary = stored["summary"]
    assert (summary["steps"], summary["examples"], summary["loss"]) == (10, 20, rows[-1]["loss"])
    assert {"peak_bytes", "observed_peak_bytes", "partition"} <= summary.keys()
    assert 0 < summary["data_wait_fraction"] < 1


def test_stopping_before_at_and_after_a_stage_change_is_bit_exact(unbroken, tmp_path):
    for steps in (2, 4, 7, 10):
        train.fit(CONFIG, workdir=tmp_path, steps=steps)
    assert_same_run(tmp_path, unbroken, 10)


def test_running_statistics_and_a_modules_own_keys_resume_too(tmp_path):
    config = dataclasses.replace(toy.config, batch_norm=True)
    for name, steps in (("whole", 4), ("parts", 2), ("parts", 4)):
        train.fit(config, workdir=tmp_path / name, steps=steps)
    whole, parts = (read_lines(tmp_path / name / "metrics.jsonl") for name in ("whole", "parts"))
    assert whole == parts


def test_a_frozen_stage_leaves_its_weights_alone_and_holds_no_state_for_them(tmp_path):
    for steps in (3, 4):
        train.fit(CONFIG, workdir=tmp_path, steps=steps)
    before, after = arrays(tmp_path, 3), arrays(tmp_path, 4)
    moved = {p for p, value in after["variables"].items() if value != before["variables"][p]}
    assert moved == {"cell/bias", "cell/kernel", "words"}
    assert not any("encoder" in path for path in after["optimizers"])


def test_what_a_killed_run_left_after_its_checkpoint_is_dropped(unbroken, tmp_path):
    train.fit(CONFIG, workdir=tmp_path, steps=7)
    (tmp_path / "checkpoints/7").rename(tmp_path / "checkpoints/8.orbax-checkpoint-tmp")
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 8, "lo')
    train.fit(CONFIG, workdir=tmp_path)
    assert_same_run(tmp_path, unbroken, 10)
    assert read_lines(tmp_path / "evaluations.jsonl") == read_lines(unbroken / "evaluations.jsonl")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_leaves(tmp_path, number):
    stopped, log = tmp_path / "stopped", tmp_path / "stopped/metrics.jsonl"
    words = command(f"--config={TOY}", f"--workdir={stopped}", "--steps=1000000")
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as run:
        deadline = time.monotonic() + 200
        while not (log.exists() and log.stat().st_size) and run.poll() is None:
            if time.monotonic() > deadline:
                break
            time.sleep(0.01)
        run.send_signal(number)
        output, _ = run.communicate(timeout=100)
    step = len(read_lines(log))
    assert run.returncode == 128 + number, output
    assert f"Saved step {step}." in output
    assert "Traceback" not in output
    assert not (stopped / "summary.json").exists()
    for workdir in (stopped, tmp_path / "whole"):
        train.fit(TOY, workdir=workdir, steps=step + 3)
    assert_same_run(stopped, tmp_path / "whole", step + 3)


def test_a_finished_run_is_left_as_it_is(unbroken):
    before = (unbroken / "summary.json").read_text()
    assert train.fit(CONFIG, workdir=unbroken, steps=5) == json.loads(before)
    assert len(read_lines(unbroken / "metrics.jsonl")) == 10


def test_changes_are_listed_and_need_consent(tmp_path):
    train.fit(CONFIG, workdir=tmp_path, steps=2)
    changes = {"learning_rate": 0.5, "examples": 30}
    with pytest.raises(train.InputError, match=r"learning_rate: 0.01 -> 0.5\n.*examples: 20 -> 30"):
        train.fit(CONFIG, overrides=changes, workdir=tmp_path)
    with pytest.raises(
        train.InputError, match=r"another model: cell/bias .* \(9,\), but has \(8,\)"
    ):
        train.fit(CONFIG, overrides={"width": 9}, workdir=tmp_path, allow_changes=True)
    assert Workdir(tmp_path).origin().config["width"] == 8
    train.fit(CONFIG, overrides=changes, workdir=tmp_path, steps=3, allow_changes=True)
    assert Workdir(tmp_path).origin().config["learning_rate"] == 0.5


def test_init_from_takes_the_weights_alone(unbroken, tmp_path):
    train.fit(CONFIG, workdir=tmp_path, init_from=unbroken, steps=1)
    donor, new = arrays(unbroken, 10), arrays(tmp_path, 1)
    assert new["variables"]["encoder/0/up/kernel"] == donor["variables"]["encoder/0/up/kernel"]
    assert new["optimizers"]["head/0/count"] == np.int32(1).tobytes()


@pytest.mark.parametrize(
    ("every", "cause"), [(4, "Step 8 .* variables/cell"), (5, "Step 9 .* tokens")]
)
def test_a_run_that_diverges_names_the_cause_and_saves_nothing_of_it(tmp_path, every, cause):
    with pytest.raises(train.DivergedError, match=cause):
        train.fit(CONFIG, overrides={"poison_from": 2, "checkpoint_every": every}, workdir=tmp_path)
    step = Workdir(tmp_path).checkpoints.latest_step()
    assert np.isfinite(np.frombuffer(arrays(tmp_path, step)["variables"]["words"], "f")).all()


def test_other_folders_and_busy_ones_are_never_written_to(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(train.InputError, match="something other than a snugfit run"):
        train.fit(CONFIG, workdir=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]
    with Workdir(tmp_path / "busy").locked(), pytest.raises(train.InputError, match="Another run"):
        train.fit(CONFIG, workdir=tmp_path / "busy")


def test_saving_and_restoring_stay_inside_the_smallest_limit(tmp_path):
    values = {"width": 4096, "max_length": 2, "batch_size": 2, "checkpoint_every": 1}
    limit = planned(PLAIN, "1MiB", **values).min_bytes
    assert limit > 256 * MIB
    for steps in (2, 4):
        words = [f"--workdir={tmp_path}", f"--memory_limit={limit}", f"--steps={steps}"]
        result = run_command(f"--config={PLAIN}", *words, *flags(values))
        assert result.returncode == 0, result.stderr
        summary = json.loads((tmp_path / "summary.json").read_text())
        assert 192 * MIB < summary["observed_peak_bytes"] <= limit
        assert summary["process_peak_bytes"] < limit + 768 * MIB


def test_a_file_that_goes_bad_during_the_run_loses_no_step(tmp_path, monkeypatch):
    class Vanishing(list):
        def __getitem__(self, index):
            if index == 3:
                raise train.InputError("3.png is gone")
            return super().__getitem__(index)

    data = CONFIG.task().data(None, skip_bad=False)
    data = dataclasses.replace(data, train=Vanishing(data.train))
    monkeypatch.setattr(toy.ToyTask, "data", lambda *_, **__: data)
    with pytest.raises(train.InputError, match=r"3\.png is gone"):
        train.fit(CONFIG, workdir=tmp_path)
    steps = len(read_lines(tmp_path / "metrics.jsonl"))
    assert Workdir(tmp_path).checkpoints.latest_step() == steps > 0


def test_each_batch_shape_has_its_own_program_and_padding_changes_nothing(tmp_path):
    class Bucketed(toy.ToyTask):
        def batch_shapes(self):
            short = toy.ToyTask(dataclasses.replace(self.config, length=3))
            return [*super().batch_shapes(), *short.batch_shapes()]

        def data(self, source, *, skip_bad):
            def collate(examples):
                length = 3 if max(example["mask"].sum() for example in examples) <= 3 else 7
                lengths.add(length)
                return jax.tree.map(lambda *x: np.stack(x)[:, :length], *examples)

            return dataclasses.replace(super().data(source, skip_bad=skip_bad), collate=collate)

    class BucketedConfig(toy.ToyConfig):
        def task(self):
            return Bucketed(self)

    lengths, losses = set(), []
    for name, config in (("padded", toy.ToyConfig), ("bucketed", BucketedConfig)):
        train.fit(config(batch_size=1, layers=1), workdir=tmp_path / name)
        losses.append([row["loss"] for row in read_lines(tmp_path / name / "metrics.jsonl")])
    assert lengths == {3, 7}
    assert "tuned step, shape 2" in Workdir(tmp_path / "bucketed").plan().functions
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
