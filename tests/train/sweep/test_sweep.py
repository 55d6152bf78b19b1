import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support import ROOT, TOY, read_lines
from train import InputError
from train.cli import _sweep, main
from train.common._files import write_json
from train.workdir._workdir import Workdir


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "needs --grid"),
        ("--grid seed", "KEY=V1,V2"),
        ("--grid seed=1,,2", "empty value"),
        ("--grid sede=1", "Did you mean 'seed'?"),
        ("--grid batch_size=1,0", "Bad value '0'"),
        ("--grid memory_limit=1,5GB", "'1' has no unit"),
        ("--grid devices=1,0", "Bad value '0' for 'devices'"),
        ("--grid seed=1 --random seed=int:1:2", "swept twice"),
        ("--grid seed=1 --config.seed=2", "both swept and set"),
        ("--grid seed=1 --trials=2", "Add --random"),
        ("--grid seed=1 --steps=0", "at least 1"),
        ("--grid seed=1 --init_from=absent", "absent does not exist"),
        ("--grid seed=1 --total_memory=lots", "--total_memory"),
        ("--grid seed=1 --sbatch time=1", "Add --slurm"),
        ("--grid seed=1 --slurm --sbatch array=1-4", "sets sbatch's 'array' itself"),
        ("--grid seed=1 --workdir=.", "something other than a sweep"),
        ("--grid seed=1 --workdir=a%j", "placeholder"),
        ("--random learning_rate=log:0:1", "above 0 for log"),
        ("--random learning_rate=uniform:0:inf", "Cannot read --random"),
        ("--random learning_rate=normal:1:2", "Cannot read --random"),
        ("--random seed=int:0:9 --trials=1000000000000", "the most is 1,000"),
    ],
)
def test_bad_input_exits_2_before_anything_starts(words, cause, bench, capsys):
    assert bench.run(*words.split()) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert not bench.root.exists()


def test_a_sweep_needs_its_config(capsys):
    assert main(["sweep", "--grid=seed=1"]) == 2
    assert "needs --config" in capsys.readouterr().err


def test_a_run_over_several_processes_is_refused():
    with pytest.raises(InputError, match="takes no --process_id"):
        _sweep.run(argparse.Namespace(process_id=0))


def test_failures_are_listed_with_their_causes_and_the_rest_finish(bench, capsys):
    grids = ["--grid=fate=raises,planner dies,aborts,fine", "--grid=memory_limit=4MiB,2MiB"]
    assert bench.run(*grids, "--config.batch_size=3", f"--config.folder={bench.root}") == 1
    assert [status for _, status in sorted(bench.column("status").items())] == [
        *("failed", "does_not_fit", "failed", "failed"),
        *("failed", "does_not_fit", "finished", "does_not_fit"),
    ]
    errors = bench.column("error")
    assert errors["001"].startswith("RuntimeError: <script>")
    assert "The process died" in errors["003"]
    assert "Aborted" in errors["005"]
    assert "Traceback" in (bench.root / bench.column("log")["001"]).read_text()
    assert sorted(event["trial"] for event in bench.events("start")) == ["001", "005", "007"]
    assert [path.parent.name for path in bench.root.rglob("summary.json")] == ["007"]
    assert "The smallest limit that fits is 3 MiB" in capsys.readouterr().out
    assert all(
        json.loads(file.read_text())["format_version"] for file in bench.root.rglob("*.json")
    )
    for name in ("results.csv", "results.json", "index.html"):
        assert str(bench.root.parent) not in (bench.root / name).read_text()


def test_repeating_keeps_finished_trials_and_adds_the_rest(bench, capsys):
    assert bench.run("--grid=learning_rate=0.25") == 0
    for file in bench.root.rglob("*.pkl"):
        file.write_text("not a pickle")
    assert bench.run("--grid=learning_rate=25e-2,0.5") == 0
    assert [(r["rank"], r["trial"], r["loss"]) for r in bench.rows()] == [
        ("1", "002", "-0.5"),
        ("2", "001", "-0.75"),
    ]
    assert bench.run("--grid=learning_rate=0.25,0.5", "--metric=loss", "--steps=10") == 0
    assert list(bench.column("rank")) == ["001", "002"]
    assert bench.run("--grid=learning_rate=0.25", "--metric=acuracy") == 2
    assert "Did you mean 'accuracy'?" in capsys.readouterr().err
    assert bench.ranked() == ["001", "002"]
    assert bench.run("--grid=learning_rate=0.25", "--config.seed=1") == 2
    assert bench.run("--grid=learning_rate=0.25", "--steps=20") == 0
    assert bench.column("steps") == {"001": "20"}
    assert bench.run("--grid=learning_rate=0.25,0.5") == 2
    assert "pass --steps=20" in capsys.readouterr().err
    assert bench.run("--grid=learning_rate=0.25,0.5", "--allow_changes") == 0
    assert bench.ranked() == ["002"]
    assert "at step 20, past 10" in bench.column("unranked")["001"]
    assert [event["trial"] for event in bench.events("start")] == ["001", "002", "001"]


def test_plan_only_trains_nothing(bench, capsys):
    assert bench.run("--grid=seed=1,2", "--plan_only", "--data=absent") == 2
    assert capsys.readouterr().err == "error: absent does not exist.\n"
    assert bench.run("--grid=batch_size=3,5", "--plan_only", "--memory_limit=2MiB") == 3
    assert bench.run("--grid=batch_size=3,5", "--plan_only", "--memory_limit=4MiB") == 0
    assert [(row["status"], row["peak_bytes"]) for row in bench.rows()] == [
        ("planned", str(3 * 2**20)),
        ("does_not_fit", str(5 * 2**20)),
    ]
    assert not (bench.root / "trials").exists()


def test_each_trial_gets_its_devices_and_waits_for_its_cards(bench, monkeypatch):
    monkeypatch.setenv("FAKE_PLATFORM", "gpu")
    assert bench.run("--grid=devices=1,2", "--parallel=2") == 0
    assert bench.story() == ["start 001", "end 001", "start 002", "end 002"]
    assert [event["devices"] for event in bench.events("start")] == [1, 2]
    assert [event["cards"] for event in bench.events("end")] == ["0", "0,1"]


LAUNCH_AND_WAIT = """
import pathlib, sys, time
from train.workdir._code import Code
from train.task._config import config_values
from train.task._config_files import load_config
from train.sweep import _launcher, _local, _trial
_launcher._IMPORT_PATH, root = sys.argv[1], pathlib.Path(sys.argv[2])
settings = config_values(load_config(file := sys.argv[3], {"fate": "waits"}))
flags = {"config": file, "code": Code.of(file), "data": None, "init_from": None, "steps": None}
trial = _trial.Trial(root, "001", {}, settings | {"memory_limit": None, "devices": None}, flags)
job = _local.Local(1, None).train(trial, [])
time.sleep(120)
"""


def test_a_trial_whose_launcher_is_killed_saves_before_the_next_sweep_resumes_it(bench):
    write_json(bench.root / "sweep.json", {"format_version": 1, "base": {}, "trials": []})
    command = [sys.executable, "-c", LAUNCH_AND_WAIT, bench.import_path, bench.root, bench.config]
    with subprocess.Popen(command, cwd=ROOT) as launcher:
        try:
            bench.wait_for(bench.story)
        finally:
            launcher.kill()
    with bench.when(lambda: "saved 001" in bench.story(), bench.gate.touch):
        assert bench.run("--grid=fate=waits") == 0
    assert bench.story() == ["start 001", "saved 001", "start 001", "end 001"]


def signal_as_a_terminal_does(bench, number):
    (started,) = bench.events("start")
    for pid in (started["pid"], psutil.Process(started["pid"]).ppid(), os.getpid()):
        os.kill(pid, number)


@pytest.fixture
def hangups():
    """Restores how SIGHUP is handled, which the tests inherit from whatever started them."""
    earlier = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, earlier)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_lets_the_trial_save_and_launches_no_other(bench, number, hangups):
    stop = bench.when(bench.story, lambda: signal_as_a_terminal_does(bench, number))
    with stop, pytest.raises(SystemExit) as ended:
        sys.exit(bench.run("--grid=fate=waits,fine", "--parallel=1"))
    assert ended.value.code == 128 + number
    assert bench.story() == ["start 001", "saved 001"]
    assert bench.column("status") == {"001": "interrupted", "002": "planned"}


def test_under_nohup_a_closed_terminal_stops_nothing(bench, hangups):
    def close_the_terminal():
        signal_as_a_terminal_does(bench, signal.SIGHUP)
        time.sleep(0.3)
        bench.gate.touch()

    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with bench.when(bench.story, close_the_terminal):
        assert bench.run("--grid=fate=waits") == 0
    assert bench.story() == ["start 001", "end 001"]


def test_a_full_disk_ends_the_sweep_with_one_message(bench, capfd):
    assert bench.run("--grid=fate=fills the disk,fine", "--parallel=1") == 2
    assert bench.story() == ["start 001"]
    printed = capfd.readouterr()
    assert (printed.out + printed.err).count("No space left") == len(printed.err.splitlines()) == 1


def test_an_unknown_metric_is_refused_before_any_training_and_the_other_plans(bench, capsys):
    assert bench.run("--grid=seed=0,1", "--grid=learning_rate=1,2", "--metric=acuracy") == 2
    assert "no metric 'acuracy'. Did you mean 'accuracy'?" in capsys.readouterr().err
    assert bench.story() == ["question 001"]
    assert [event["trial"] for event in bench.events("survey")] == ["001"]


def test_a_metric_that_only_some_settings_have_is_accepted(bench):
    assert bench.run("--grid=fate=stops,extra", "--metric=extra") == 0
    assert bench.ranked() == ["002"]
    assert bench.column("unranked")["001"] == "It has no finite extra."
    # A trial that stopped early is finished, and what is on disk needs no question.
    assert bench.run("--grid=fate=stops,extra", "--metric=accuracy") == 0
    assert bench.column("steps") == {"001": "3", "002": "10"}
    assert [len(bench.events(kind)) for kind in ("question", "start")] == [2, 2]


def test_a_metric_that_cannot_be_checked_is_not_refused(bench, capsys):
    assert bench.run("--grid=fate=cannot say", "--metric=accuracy") == 0
    assert "not known yet whether the task has 'accuracy'" in capsys.readouterr().out
    assert bench.ranked() == ["001"]


def test_a_training_score_ranks_only_when_it_is_named(bench, capsys):
    assert bench.run("--grid=held_out=0") == 2
    assert "It has no validation examples" in capsys.readouterr().err
    assert bench.story() == []
    assert bench.run("--grid=held_out=0", "--metric=loss") == 0
    assert bench.ranked() == ["001"]


def test_a_real_sweep_leaves_out_what_cannot_fit_and_its_command_trains_on(tmp_path, capsys):
    words = [f"--config={TOY}", "--config.layers=1", "--steps=2", f"--workdir={tmp_path}"]
    assert main(["sweep", *words, "--grid", "memory_limit=1GiB,512KiB"]) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    first, second = results["trials"]
    assert (first["status"], second["status"]) == ("finished", "does_not_fit")
    (evaluation,) = read_lines(tmp_path / first["workdir"] / "evaluations.jsonl")
    assert (results["metric"], evaluation["step"]) == ("partition", 2)
    assert first["metrics"]["partition"] == evaluation["partition"]
    assert second["min_bytes"] > second["limit_bytes"] == 2**19
    assert second["workdir"] is None
    assert (first["rank"], first["unranked"]) == (1, None)

    command = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert command[:3] == ["python", "-m", "train"]
    assert main(command[3:]) == 0
    assert "from step 2 to 10" in capsys.readouterr().out
    (winner,) = tmp_path.glob("winners/001-*")
    before, after = (read_lines(f / "metrics.jsonl") for f in (tmp_path / first["workdir"], winner))
    assert (after[:2], len(after)) == (before, 10)
    assert Workdir(tmp_path / first["workdir"]).checkpoints.sound_step() == 2
