"""Each fault must lose nothing: afterwards the same command ends as an unbroken run does."""

import contextlib
import dataclasses
import resource
import shutil
import signal
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import train
from tests.support import TOY, assert_same_run, flags, read_lines, run_command
from tests.tasks import toy
from train.cli import main
from train.step._executables import Executables
from train.workdir._fingerprint import fingerprint
from train.workdir._workdir import Workdir

VALUES = {"layers": 1, "checkpoint_every": 3, "eval_every": 6}
CONFIG = dataclasses.replace(toy.config, **VALUES)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    train.fit(TOY, overrides=VALUES, workdir=workdir, steps=6)
    shutil.copytree(workdir, workdir.with_name("at_6"))
    train.fit(TOY, overrides=VALUES, workdir=workdir)
    return workdir


@pytest.fixture
def workdir(unbroken, tmp_path):
    """With checkpoints at steps 3 and 6."""
    return shutil.copytree(unbroken.with_name("at_6"), tmp_path / "run")


def largest_file(folder):
    return max(folder.rglob("d/*"), key=lambda path: path.stat().st_size)


def flip_a_bit(folder):
    content = bytearray((file := largest_file(folder / "optimizers")).read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


DAMAGE = {
    "a flipped bit": flip_a_bit,
    "a short file": lambda folder: largest_file(folder).write_bytes(b""),
    "a missing part": lambda folder: shutil.rmtree(folder / "variables"),
    "short checksums": lambda folder: (folder / "checksums.json").write_text("{"),
    "no checksums": lambda folder: (folder / "checksums.json").unlink(),
    "an empty folder": lambda folder: (shutil.rmtree(folder), folder.mkdir()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(workdir, capsys, damage):
    DAMAGE[damage](workdir / "checkpoints/6")
    assert Workdir(workdir).checkpoints.sound_step() == 3
    assert "checkpoints/6 is damaged" in capsys.readouterr().out


def test_training_goes_on_from_the_one_before_and_keeps_the_damaged(workdir, unbroken, capsys):
    flip_a_bit(workdir / "checkpoints/6")
    train.fit(CONFIG, workdir=workdir)
    assert "Using step 3 instead" in capsys.readouterr().out
    assert_same_run(workdir, unbroken, 10)
    assert (workdir / "checkpoints/6.damaged").is_dir()


def test_a_run_never_starts_over_because_every_checkpoint_is_damaged(workdir):
    for step in ("3", "6"):
        flip_a_bit(workdir / "checkpoints" / step)
    with pytest.raises(train.InputError, match=r"checkpoints/6 .* no earlier one is sound"):
        train.fit(CONFIG, workdir=workdir)
    assert {path.name for path in (workdir / "checkpoints").iterdir()} == {"3", "6"}


def test_an_evaluation_that_a_kill_cut_off_is_made_up_for(workdir, unbroken):
    (workdir / "summary.json").unlink()
    (workdir / "evaluations.jsonl").write_bytes(b"\0" * 9 + b"\n")
    train.fit(CONFIG, workdir=workdir)
    assert (unbroken / "evaluations.jsonl").read_text() in (
        workdir / "evaluations.jsonl"
    ).read_text()


@contextlib.contextmanager
def files_no_larger_than(size):
    """The kernel then fails a write as it does on a full disk."""
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize(("size", "intact"), [(900, 6), (1500, 6), (20_000, 10)])
def test_a_full_disk_is_named_and_keeps_the_last_checkpoint(
    workdir, unbroken, capsys, size, intact
):
    """It fills while the log grows, while a checkpoint is saved, and while the page is written."""
    with files_no_larger_than(size):
        status = main([f"--config={TOY}", f"--workdir={workdir}", *flags(VALUES)])
    assert status == 2
    assert f"resume from step {intact}, which is intact" in capsys.readouterr().err
    assert all(path.name.isdecimal() for path in (workdir / "checkpoints").iterdir())
    train.fit(CONFIG, workdir=workdir)
    assert_same_run(workdir, unbroken, 10)


def test_a_damaged_cache_is_replaced_without_a_word(workdir, unbroken, tmp_path, monkeypatch):
    monkeypatch.setenv("SNUGFIT_CACHE", str(cache := tmp_path / "cache"))
    train.fit(CONFIG, workdir=workdir, steps=7)
    entries = list(cache.glob("plans-*/*"))
    for file in entries:
        file.write_bytes(b"damaged")
    with warnings.catch_warnings(record=True) as caught:
        train.fit(CONFIG, workdir=workdir)
    assert not [warning for warning in caught if "cache" in str(warning.message)]
    assert any(file.read_bytes() != b"damaged" for file in entries)
    assert_same_run(workdir, unbroken, 10)


def test_a_second_run_is_refused_before_it_opens_its_data(workdir, unbroken, monkeypatch):
    step, second = Executables.step, []

    def start_another(*args):
        if not second:
            second.append(run_command(f"--config={TOY}", f"--workdir={workdir}", *flags(VALUES)))
        return step(*args)

    monkeypatch.setattr(Executables, "step", start_another)
    train.fit(CONFIG, workdir=workdir)
    assert (second[0].returncode, second[0].stdout) == (2, "")
    assert "Another run is using" in second[0].stderr
    assert_same_run(workdir, unbroken, 10)


def test_examples_that_changed_since_the_checkpoint_need_consent(workdir, monkeypatch):
    data = CONFIG.task().data(None, skip_bad=False)
    data.train[13]["words"][0] += 1
    monkeypatch.setattr(toy.ToyTask, "data", lambda *_, **__: data)
    with pytest.raises(
        train.InputError, match=r"training examples are not those.*\n.*allow_changes"
    ):
        train.fit(CONFIG, workdir=workdir)
    assert train.fit(CONFIG, workdir=workdir, steps=7, allow_changes=True)["steps"] == 7
    assert train.fit(CONFIG, workdir=workdir, steps=7)["steps"] == 7


def test_examples_that_are_random_at_every_read_have_no_fingerprint():
    class Noisy(list):
        def __getitem__(self, index):
            return np.random.default_rng().random(3)

    assert fingerprint(train.Data(train=Noisy([0]), steps=1)) is None


def run_out_of_memory():
    """XLA's own error, for an array that no address space holds."""
    jax.block_until_ready(jnp.zeros(2**58, jnp.uint8))


@pytest.fixture
def hungry(monkeypatch):
    """A config whose step is its largest program."""
    for name in ("evaluation_programs", "evaluate"):
        monkeypatch.delattr(toy.ToyTask, name)
    return dataclasses.replace(
        CONFIG, batch_size=16, length=256, checkpoint_every=2, independent=False
    )


@pytest.mark.parametrize("state_survives", [True, False])
def test_running_out_of_memory_leads_to_a_tighter_plan(
    hungry, tmp_path, monkeypatch, capsys, state_survives
):
    """From step 4 on, the device has room for three quarters of the first plan's temporaries."""
    whole = train.fit(hungry, workdir=tmp_path / "whole", steps=5)
    step, needs = Executables.step, []

    def starved(self, stage, state, batch, clock, rows):
        compiled = self.compiled[self.programs.step_name(stage, batch)]
        needs.append(compiled.memory_analysis().temp_size_in_bytes)
        if clock.step >= 3 and needs[-1] > 0.75 * needs[0]:
            if not state_survives:
                step(self, stage, state, batch, clock, rows)
            run_out_of_memory()
        return step(self, stage, state, batch, clock, rows)

    monkeypatch.setattr(Executables, "step", starved)
    summary = train.fit(hungry, workdir=tmp_path / "starved", steps=5)
    output = capsys.readouterr().out
    assert "ran out of memory" in output
    assert f"from step {3 if state_survives else 2} to 5" in output
    assert summary["peak_bytes"] < whole["peak_bytes"]
    assert read_lines(tmp_path / "starved/metrics.jsonl") == [
        pytest.approx(row, rel=1e-4) for row in read_lines(tmp_path / "whole/metrics.jsonl")
    ]


def test_a_run_stops_when_even_the_smallest_plan_runs_out_of_memory(workdir, monkeypatch, capsys):
    monkeypatch.setattr(Executables, "step", lambda *_: run_out_of_memory())
    assert main([f"--config={TOY}", f"--workdir={workdir}", *flags(VALUES)]) == 3
    assert "No plan is smaller" in capsys.readouterr().err
    assert Workdir(workdir).checkpoints.sound_step() == 6
