"""The best weights are the best."""

import math
import os
import shutil
from pathlib import Path

import pytest

import train
from train.training._loop import Loop
from train.workdir._best import beats
from train.workdir._workdir import Workdir


@pytest.mark.parametrize(
    ("new", "old", "wins"),
    [
        ((20, 10), (10, 50), True),
        ((10, 50), (20, 10), False),
        ((10, 50), (10, 40), True),
        ((10, 40), (10, 50), False),
        ((0, 90), (0, 20), True),
        ((0, 20), (0, 90), False),
        ((0, 90), (0.4, 20), True),
        ((0.4, 20), (0, 90), False),
        ((0, 50), (0.4, 50), False),
        ((5, 5), (5, 5), True),
        ((math.nan, 90), (0, 20), False),
        ((0, 20), (math.nan, 90), True),
    ],
)
def test_a_tie_or_a_zero_falls_back_on_the_second_metric(new, old, wins):
    new, old = (dict(zip(("bleu", "chrf"), pair, strict=True)) for pair in (new, old))
    assert beats(train.Evaluation(new, best_metric="bleu", second_metric="chrf"), old) == wins


def stop_unscored(line, step, monkeypatch):
    """Trains up to `step` and saves, as a signal would, with no evaluation."""

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Loop, "_evaluate", stop)
        line.fit(step, overrides={"eval_every": 0})


@pytest.mark.parametrize(("stopped", "best"), [(5, 5), (9, 2)])
def test_a_newest_checkpoint_that_was_never_scored_competes(
    line, monkeypatch, capsys, stopped, best
):
    line.fit(2, overrides={"eval_every": 0})
    stop_unscored(line, stopped, monkeypatch)
    assert line.scores()["step"] == best
    assert f"Scoring step {stopped} against step 2" in capsys.readouterr().out

    line.write("zero.txt", 0)
    assert line.command("predict", "--input=zero.txt", "--output=out") == 0
    assert float(Path("out/errors.txt").read_text()) == -best
    assert line.command("export", "--output=x.safetensors") == 0
    output = capsys.readouterr().out
    assert f"Wrote step {best} " in output
    assert "Scoring" not in output  # The verdict was kept.


def test_an_older_one_is_not_preferred_to_one_that_cannot_be_scored(line, monkeypatch, capsys):
    line.fit(2, overrides={"eval_every": 0})
    stop_unscored(line, 9, monkeypatch)
    shutil.rmtree("data")
    assert line.command("export", "--output=x.safetensors") == 0
    assert "Wrote step 9 " in capsys.readouterr().out


def test_scores_from_other_validation_data_do_not_compete(line):
    line.fit(6)
    assert (line.scores()["step"], line.scores("--newest")["step"]) == (4, 6)
    line.write("data/val.txt", 50)
    line.fit(8)
    assert Workdir("run").best.latest_step() == 8
    assert os.listdir("run/best-at-4") == ["4"]


@pytest.mark.parametrize(("first", "steps", "best"), [(6, 8, 4), (2, 4, 4)])
def test_the_best_is_scored_anew_when_keys_change_the_scores(line, first, steps, best):
    """By the stored score, the first would lose its best weights, and the second keep worse."""
    line.fit(first)
    offset = 100 if first == 6 else -100
    summary = line.fit(steps, overrides={"offset": offset}, allow_changes=True)
    assert Workdir("run").best.latest_step() == best
    assert summary["val_error"] == abs(steps - 4)  # It went on from the newest weights.


def test_a_copied_workdir_is_not_scored_on_a_namesake_of_its_data(line):
    line.fit(2)
    shutil.copytree("run", "elsewhere/run")
    line.write("elsewhere/data/train.txt", 7)
    line.write("elsewhere/data/val.txt", 50)
    assert line.scores(workdir="elsewhere/run")["val_error"] == 2


def test_a_moved_project_goes_on_as_it_was(line, monkeypatch):
    line.fit(6)
    monkeypatch.chdir(Path.cwd().rename(Path.cwd().with_name("moved")))
    assert line.scores()["step"] == 4
    line.fit(8)
    assert Workdir("run").best.latest_step() == 4
    assert not list(Path("run").glob("best-at-*"))
