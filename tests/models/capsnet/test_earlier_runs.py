"""Runs of commit 3e6d872 whose data is now read in another way."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from tests.support import ROOT, read_lines
from train.cli import main
from train.data import Fingerprint
from train.task._config import continued
from train.task._config_files import load_config

WORKDIR = "--workdir=runs/misread"
CAUSE = "are splits and not classes"


@pytest.fixture
def misread(tmp_path, monkeypatch):
    """It has learnt the classes training_set and test_set."""
    with tarfile.open(ROOT / "tests/train/stored/3e6d872.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())["misread"]


def test_a_run_that_learnt_splits_evaluates_and_exports(misread, capsys):
    assert main(["export", WORKDIR, "--output=x.safetensors"]) == 0
    for weights in (WORKDIR, "--weights=x.safetensors"):
        assert main(["eval", weights, "--data=data/misread", "--json=scores.json"]) == 0
        scores = json.loads(Path("scores.json").read_text())
        assert scores["train_accuracy"] == misread["scores"]["train_accuracy"]
        assert "accuracy" not in scores
        assert CAUSE in capsys.readouterr().out


def test_it_resumes_only_with_allow_changes(misread, capsys):
    words = [*misread["flags"], WORKDIR, "--steps=4"]
    assert main(words) == 2
    printed = capsys.readouterr()
    assert CAUSE in printed.out
    assert "--allow_changes" in printed.err
    assert main([*words, "--allow_changes"]) == 0
    assert [row["step"] for row in read_lines(Path("runs/misread/metrics.jsonl"))] == [1, 2, 3, 4]


def test_a_run_from_its_weights_learns_the_classes_and_not_the_splits(misread, capsys):
    assert main([*misread["flags"], "--workdir=new", "--init_from=runs/misread", "--steps=1"]) == 0
    assert "New: routed" in capsys.readouterr().out
    assert json.loads(Path("new/vocabulary.json").read_text())["classes"] == ["c0", "c1"]
    assert json.loads(Path("new/summary.json").read_text())["examples"] == 8


@pytest.mark.parametrize(
    ("dtype", "peak", "same"),
    [
        ("u1", 200, True),
        ("u2", 300, True),
        ("u2", 9000, True),
        ("u2", 60_000, True),
        ("i4", 255, True),
        ("f4", 1, True),
        ("u1", 1, False),
        ("u2", 255, False),
        ("u2", 4095, False),
    ],
)
def test_arrays_keep_their_fingerprint_unless_they_were_misread(tmp_path, dtype, peak, same):
    x, y = np.full((20, 28, 28), peak, dtype), np.arange(20) % 2
    np.savez(tmp_path / "set.npz", x=x, y=y)
    task = continued(load_config("capsnet"), {}, {}, 1).task()
    data = task.data(str(tmp_path / "set.npz"), skip_bad=False)
    assert (data.fingerprint == str(Fingerprint(y[:, None], x))) == same
    white = {"u1": 255, "u2": 65_535}.get(dtype, peak) if same else peak
    assert data.train.example(0)["image"].max() == pytest.approx(peak / white)
