"""What a trial's task is asked, and the winner's command, all in this process."""

import dataclasses
import json
import shlex
from types import SimpleNamespace

import numpy as np
import optax
import pytest
from flax import nnx

import train
from tests.support import read_lines
from train.cli import main
from train.sweep import _questions
from train.sweep._experiment import Experiment
from train.sweep._settings import settings_of
from train.sweep._state import Recipe, State, Survey
from train.sweep._trial import Trial
from train.sweep._winner import continuation
from train.task._config_files import load_config
from train.workdir._code import Code
from train.workdir._origin import ORIGIN_FORMAT, Origin

FLAGS = {"data": None, "steps": None, "init_from": None, "skip_bad": False}
SOURCE = """
import dataclasses
import jax, numpy as np, optax, train
from flax import nnx

def rare_scores(mean):
    return {"precision": 1.0} if mean > 99 else {}

@dataclasses.dataclass(frozen=True)
class Line(train.Task):
    config: train.Config

    def model(self, rngs):
        return nnx.Linear(1, 1, rngs=rngs)

    def batch_shapes(self):
        return [jax.ShapeDtypeStruct((1, 1), np.float32)]

    def stages(self):
        end = self.config.end
        schedule = (lambda step: step < end) if self.config.decays else None
        groups = [train.Group("all", nnx.Param, optax.sgd(0.1), step_schedule=schedule)]
        def phases(name):
            return [train.Phase(lambda m, x, _: {name: train.Term((m(x) ** 2).sum())}, groups)]
        return [train.Stage("first", phases("early")), train.Stage("then", phases("late"), start=1)]

    def data(self, source, *, skip_bad):
        rows = np.ones((2, 1), np.float32)
        return train.Data(train=rows, validation=rows, steps=self.config.end)

    def evaluation_programs(self):
        return [train.Program("mean", lambda m, x, _: m(x).mean(), self.batch_shapes()[0])]

    def evaluate(self, data, run, folder):
        mean = float(run("mean", data.validation[:1]))
        return train.Evaluation({f"mean_at_{self.config.end}": mean} | rare_scores(mean))

@dataclasses.dataclass(frozen=True, kw_only=True)
class Keys(train.Config):
    end: int = 2
    decays: bool = False
    note: str = ""
    schedule_keys = SCHEDULE_KEYS

    def task(self):
        return Line(self)

config = Keys()
"""


def trial_of(config, root, **overrides):
    flags = FLAGS | {"config": config, "memory_limit": None, "devices": None}
    return Trial(root, "001", {}, settings_of(load_config(config, overrides), {}, flags), flags)


def line_file(folder, schedule_keys=()):
    (file := folder / "my line.py").write_text(SOURCE.replace("SCHEDULE_KEYS", repr(schedule_keys)))
    return str(file)


def names(trial, metric):
    return set(_questions.metric_names(trial.arguments | {"metric": metric})["names"])


def test_a_users_task_gives_its_terms_and_its_scores_untrained(tmp_path):
    found = names(trial_of(line_file(tmp_path), tmp_path), "precision")
    assert found == {"loss", "grad_norm", "early", "late", "mean_at_2", "precision"}
    assert not (tmp_path / "trials").exists()


@pytest.mark.parametrize("splits", [("train",), ("train", "validation")])
def test_val_loss_is_known_only_with_validation_data(tmp_path, splits):
    data = dict.fromkeys(splits, np.ones((2, 1)))
    config = train.make_config(
        lambda rngs: nnx.Linear(1, 1, rngs=rngs), lambda m, x: m(x).mean(), optax.sgd, data
    )
    assert ("val_loss" in names(trial_of(config, tmp_path), "val_loss")) == ("validation" in splits)


def onward_from(trial):
    def ask(activity, trial, question, **details):
        return getattr(_questions, question)(trial.arguments | details)

    experiment = Experiment(load_config(trial.arguments["config"]), Code({}), [])
    return continuation(trial, trial.arguments, experiment, SimpleNamespace(ask=ask))


@pytest.mark.parametrize(
    ("decays", "schedule_keys", "flag", "steps"),
    [
        (False, (), "--steps=4", 4),
        (True, ("end",), "--config.end=4", 4),
        (True, (), "--init_from=trials/001", 2),
    ],
)
def test_a_winner_that_has_run_its_course_trains_on(
    tmp_path, monkeypatch, decays, schedule_keys, flag, steps
):
    monkeypatch.chdir(tmp_path)
    trial = trial_of(line_file(tmp_path, schedule_keys), tmp_path, decays=decays, note="a; 'b'")
    last = train.fit(**trial.arguments)
    words = shlex.split(onward_from(trial).command)
    assert flag in words
    assert main(words[3:]) == 0
    (log,) = tmp_path.glob("winners/*/metrics.jsonl")
    rows = read_lines(log)
    assert len(rows) == steps
    assert rows[-1]["loss"] < rows[-2]["loss"] < last["loss"]
    assert trial.summary() == last
    onward_from(trial)
    assert read_lines(log) == rows


def test_a_built_in_config_that_stopped_early_goes_on_by_its_workdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trial = trial_of("capsnet_small", tmp_path, learning_rate=0.5)
    origin = Origin("capsnet_small", None, 1, trial.arguments["overrides"])
    ORIGIN_FORMAT.write(trial.workdir / "config.json", dataclasses.asdict(origin))
    summary = {"format_version": 1, "steps": 3, "stopped": "No gain."}
    (trial.workdir / "summary.json").write_text(json.dumps(summary))
    trial.state = State("finished", survey=Survey({}, Recipe.of(origin), 9, ""))
    command = onward_from(trial).command
    (copy,) = tmp_path.glob("winners/*")
    assert command == f"python -m train --workdir=winners/{copy.name} --steps=9 --allow_changes"
