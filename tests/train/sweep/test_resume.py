"""A later command ranks only the trials that are what it describes."""

import json
import shutil
from pathlib import Path

import pytest

FILES = ["--data=data", "--init_from=weights"]


@pytest.fixture(autouse=True)
def files(bench):
    Path("data").write_text("cats dogs")
    Path("weights").write_text("first")
    Path("network.py").write_text("WIDTH = 1")
    bench.config.write_text(f"{bench.config.read_text()}\ndef build():\n    import network\n")


def test_other_data_code_or_first_weights_are_refused(bench, capsys):
    assert bench.run("--grid=seed=1", *FILES) == 0
    edits = [
        ("data", "birds dogs", "the training examples"),
        ("data", "cats birds", "the validation examples"),
        ("weights", "second", "--init_from"),
        ("network.py", "WIDTH = 2", "the code of network.py"),
    ]
    for name, text, cause in edits:
        original = Path(name).read_text()
        Path(name).write_text(text)
        assert bench.run("--grid=seed=1,2", *FILES) == 2
        assert f"Trial 001 (seed=1): {cause}" in capsys.readouterr().err
        Path(name).write_text(original)
    assert bench.story() == ["start 001", "end 001"]


def test_an_old_trial_is_held_to_what_the_first_later_command_found(bench, capsys):
    assert bench.run("--grid=seed=1", *FILES) == 0
    shutil.rmtree(bench.root / "trials/001/code")
    origin = json.loads((file := bench.root / "trials/001/config.json").read_text())
    del origin["validation_fingerprint"], origin["init_from"]
    file.write_text(json.dumps(origin | {"format_version": 1}))
    assert bench.run("--grid=seed=1", *FILES) == 0
    for name, text in {"data": "cats birds", "weights": "second", "network.py": "X = 2"}.items():
        Path(name).write_text(text)
    assert bench.run("--grid=seed=1", *FILES) == 2
    message = capsys.readouterr().err
    assert all(cause in message for cause in ("validation", "--init_from", "network.py"))


def test_a_moved_project_goes_on_and_its_data_is_read_once(bench, tmp_path, monkeypatch):
    assert bench.run("--grid=seed=1,2", *FILES, "--config.folder=/old/pictures") == 0
    (moved := tmp_path / "moved").mkdir()
    for name in ("sweep", "data", "weights", "network.py", "fake.py"):
        shutil.move(name, moved)
    monkeypatch.chdir(moved)
    Path("network.py").write_text("WIDTH = 1  # A comment is no change.")
    bench.root, bench.words = moved / "sweep", ["sweep", "--config=fake.py", "--workdir=sweep"]
    before = len(bench.events())
    assert bench.run("--grid=seed=1,2", *FILES, "--config.folder=/old/pictures") == 0
    assert [event["event"] for event in bench.events()[before:]] == ["survey"]
    assert bench.ranked() == ["001", "002"]


def test_trials_that_were_allowed_to_differ_have_no_rank(bench):
    assert bench.run("--grid=seed=1") == 0
    changed = ["--grid=seed=1,2", "--config.learning_rate=0.5"]
    assert bench.run(*changed, "--allow_changes") == 0
    assert bench.run(*changed) == 0
    assert bench.ranked() == ["002"]
    assert "learning_rate: 0.001 -> 0.5" in bench.column("unranked")["001"]
    assert "learning_rate: 0.001 -&gt; 0.5" in (bench.root / "index.html").read_text()

    # Its workdir now records the new rate, but its first ten steps had the old one.
    assert bench.run(*changed, "--steps=20", "--allow_changes") == 0
    assert bench.ranked() == ["002"]
    assert "--allow_changes" in bench.column("unranked")["001"]
    shutil.rmtree(bench.root / "trials/001")
    assert bench.run(*changed, "--steps=20") == 0
    assert bench.ranked() == ["001", "002"]


@pytest.mark.parametrize(
    ("name", "text", "status", "column", "cause"),
    [
        ("data", "birds dogs", 0, "unranked", "the training examples"),
        ("network.py", "WIDTH = 2", 1, "error", "network.py was edited"),
    ],
)
def test_an_edit_while_the_sweep_runs_is_noticed(bench, name, text, status, column, cause):
    with bench.when(bench.story, lambda: (Path(name).write_text(text), bench.gate.touch())):
        assert bench.run("--grid=fate=waits,fine", "--parallel=1", *FILES) == status
    assert bench.ranked() == ["001"]
    assert cause in bench.column(column)["002"]


def test_a_trial_is_scored_again_when_another_changes_the_common_size(bench):
    assert bench.run("--grid=size=16") == 0
    assert bench.run("--grid=size=16,64", "--parallel=1") == 0
    assert [event["trial"] for event in bench.events("start")] == ["001", "001", "002"]
    assert bench.ranked() == ["001", "002"]
    for name in bench.ranked():
        assert '"score_size": 64' in (bench.root / "trials" / name / "config.json").read_text()
