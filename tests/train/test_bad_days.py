"""Readers beside a writer, read-only folders, lost terminals, and long logs."""

import asyncio
import contextlib
import gc
import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st
from orbax.checkpoint._src.path import async_path

from tests.support import command, read_lines
from train.common import _outputs
from train.common._signals import deferred_signals
from train.planning._planning import Planning
from train.workdir import _log
from train.workdir._log import Log
from train.workdir._workdir import Workdir


@pytest.mark.parametrize("words", ["eval", "predict --input=data/val.txt --output=out"])
def test_training_keeps_the_checkpoints_that_a_reader_has_chosen(line, monkeypatch, words):
    values, plan = {"keep_checkpoints": 1}, Planning.inference
    line.fit(2, overrides=values)

    def train_meanwhile(*args):
        line.fit(6, overrides=values)
        return plan(*args)

    monkeypatch.setattr(Planning, "inference", train_meanwhile)
    assert line.command(*words.split()) == 0
    assert sorted(os.listdir("run/checkpoints")) == ["2", "6"]
    line.fit(7, overrides=values)
    assert os.listdir("run/checkpoints") == ["7"]


def test_a_reader_that_comes_too_late_takes_the_newer_checkpoint(line, monkeypatch):
    values = {"keep_checkpoints": 1}
    line.fit(2, overrides=values)
    checkpoints = Workdir("run").checkpoints
    holding = checkpoints._folders.holding

    def after_a_save(step):
        line.fit(3, overrides=values)
        return holding(step)

    monkeypatch.setattr(checkpoints._folders, "holding", after_a_save)
    with contextlib.ExitStack() as held:
        assert checkpoints.sound_step(held=held) == 3


def test_a_read_only_workdir_is_scored_and_left_alone(line, monkeypatch, capsys):
    def listing():
        return {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")}

    line.fit(6)
    before, access = listing(), os.access
    # Permissions would not hold the superuser back.
    denied = Path("run").resolve()
    monkeypatch.setattr(
        _outputs.os,
        "access",
        lambda path, mode, **more: Path(path).resolve() != denied and access(path, mode, **more),
    )
    assert line.scores()["step"] == 4
    assert Path("runs/run-eval/index.html").exists()
    assert line.command("predict", "--input=data/val.txt", "--output=out") == 0
    assert line.command("export", "--output=x.safetensors") == 0
    assert line.command("train", "--data=data", "--steps=8") == 2
    assert "Choose another --workdir" in capsys.readouterr().err
    assert listing() == before


def test_closing_the_terminal_saves(line):
    terminal, side = pty.openpty()
    words = command("--config=line.py", "--data=data", "--workdir=run", "--steps=100000000")
    words += ["--config.eval_every=0", "--config.checkpoint_every=0"]
    log, deadline = Path("run/metrics.jsonl"), time.monotonic() + 200
    earlier = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    with subprocess.Popen(words, stdout=side, stderr=side) as run:
        signal.signal(signal.SIGHUP, earlier)
        os.close(side)
        while not (log.exists() and log.stat().st_size) and time.monotonic() < deadline:
            os.read(terminal, 10_000)
        os.close(terminal)
        time.sleep(0.5)  # The progress bar meets the closed terminal before the signal comes.
        run.send_signal(signal.SIGHUP)
        assert run.wait(100) == 129
    assert Workdir("run").checkpoints.sound_step() == len(read_lines(log))


def test_a_disk_that_fills_during_a_save_gives_one_message(line):
    line.fit(2)
    script = (
        "import resource, signal, sys, train.workdir._checkpoints as module, train.cli\n"
        "save = module.Checkpoints.save\n"
        "def filling(*args):\n"
        "    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"
        "    resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40))\n"
        "    return save(*args)\n"
        "module.Checkpoints.save = filling\n"
        "sys.exit(train.cli.main())"
    )
    words = [sys.executable, "-c", script, "--config=line.py", "--data=data", "--workdir=run"]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert len(done.stderr.splitlines()) == 1, done.stderr
    assert done.returncode == 2
    assert "With --workdir=run, the same command will then resume from step 2" in done.stderr


def test_a_failed_write_that_orbax_never_waited_for_is_not_logged(tmp_path, caplog):
    Workdir(tmp_path).checkpoints.latest_step()
    for write in (async_path.write_text(epath.Path(tmp_path), ""), asyncio.to_thread(open, "")):
        with contextlib.closing(asyncio.new_event_loop()) as loop:
            future = loop.create_future()
            try:
                loop.run_until_complete(write)
            except OSError as error:
                future.set_exception(error)
            del future
        gc.collect()
    assert [type(record.exc_info[1]) for record in caplog.records] == [FileNotFoundError]


def test_nohup_is_respected():
    earlier = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with deferred_signals() as stop:
        signal.raise_signal(signal.SIGHUP)
    signal.signal(signal.SIGHUP, earlier)
    assert stop.signal is None


def test_resuming_reads_only_the_end_of_the_log(line, monkeypatch):
    values = {"eval_every": 0}
    line.fit(300, overrides=values)
    row, rows = _log._row, []
    monkeypatch.setattr(_log, "_row", lambda text: rows.append(text) or row(text))
    line.fit(302, overrides=values)
    assert 0 < len(rows) < 20


@given(
    st.lists(st.tuples(st.integers(0, 900), st.floats(0, 1), st.booleans()), max_size=4),
    st.sampled_from([b"", b'{"step": 9', b"\0" * 40_000, b"\0\0\n"]),
)
def test_the_totals_are_those_of_the_whole_log(tmp_path_factory, runs, remains):
    folder, last = tmp_path_factory.mktemp("log"), 0
    path = folder / "metrics.jsonl"
    for added, share, saves in [*runs, (1, 1, False)]:
        log, last = Log(path, folder / "cache"), round(last * share)
        log.cut_after(last)
        for step in range(last + 1, last + added + 1):
            log.append(step, {"not_finite": ["loss"]} if step % 7 == 0 else {"loss": step + share})
        last += added
        if saves:
            log.save_totals()
        with path.open("ab") as file:
            file.write(remains)
    rows = list(map(json.loads, path.read_bytes().splitlines()[:last]))
    assert [row["step"] for row in rows] == list(range(1, last + 1))
    assert log.count_skipped() == last // 7
    assert log.last() == [row for row in rows if "loss" in row][-1]
    assert log.curves() == Log(path, folder / "empty").curves()
    assert len(log.curves()["loss"]) <= 400
