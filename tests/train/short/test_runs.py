"""Runs made by `make_config`: their validation, their callbacks, and their weights."""

import contextlib
import json
from unittest import mock

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import train
from tests.support import assert_same_run, read_lines
from train.runtime import _processes
from train.step._programs import Programs, Split
from train.task._binding import bind
from train.training._callbacks import Callbacks

RNG = np.random.default_rng(0)
X = RNG.normal(size=(23, 3))
Y = X.sum(axis=1) * np.where(np.arange(23) < 16, 1, 0.3)  # So the best model is an early one.
DATA = {"train": (X[:16], Y[:16]), "validation": (X[16:], Y[16:])}


class Noisy(nnx.Module):
    def __init__(self, rate, *, rngs):
        self.drop = nnx.Dropout(rate, rngs=rngs)
        self.line = nnx.Linear(3, 1, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, x):
        return self.line(self.drop(x))[:, 0]


def loss(model, batch):
    errors = model(batch[0]) - batch[1]
    return (errors**2).mean(), {"close": (abs(errors) < 0.3).mean()}


class Diary(train.Callback):
    def __init__(self):
        self.calls = []

    def on_step(self, event):
        self.calls.append(("step", event.step, dict(event.metrics)))

    def on_evaluation(self, event):
        self.calls.append(("evaluation", event.step, dict(event.metrics)))

    def on_save(self, event):
        assert (event.workdir / "checkpoints" / str(event.step)).is_dir()
        self.calls.append(("save", event.step, np.array(event.variables["line/kernel"])))


KEYS = {"rate": 0.3, "batch_size": 4, "learning_rate": 0.03, "eval_every": 2}
STOPPING = train.EarlyStopping(patience=3)
CONFIG = train.make_config(Noisy, loss, optax.sgd, DATA, steps=50, callbacks=[STOPPING], **KEYS)


@pytest.fixture(scope="module", autouse=True)
def no_curves():
    with mock.patch("train.reports._page._plot", return_value=""):  # Drawing is slow.
        yield


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    workdir, diary = tmp_path_factory.mktemp("unbroken"), Diary()
    return workdir, train.fit(CONFIG, workdir=workdir, callbacks=[diary]), diary.calls


def best_of(workdir):
    return min(read_lines(workdir / "evaluations.jsonl"), key=lambda row: row["val_loss"])


def test_it_stops_three_evaluations_after_the_lowest_loss_whose_weights_it_keeps(unbroken):
    workdir, summary, _ = unbroken
    step = best_of(workdir)["step"]
    assert (
        2 < step == summary["steps"] - 6 == json.loads((workdir / "best.json").read_text())["step"]
    )
    assert summary["stopped"] == "val_loss has not improved in 3 evaluations."
    assert train.fit(CONFIG, workdir=workdir) == summary


def test_callbacks_see_every_step_evaluation_and_save_once(unbroken):
    workdir, summary, calls = unbroken
    for kind, log in (("step", "metrics"), ("evaluation", "evaluations")):
        seen = [{"step": step, **metrics} for name, step, metrics in calls if name == kind]
        assert seen == read_lines(workdir / f"{log}.jsonl")
    assert calls[0][2].keys() == {"loss", "close", "grad_norm", "learning_rate"}
    saves = [step for name, step, _ in calls if name == "save"]
    assert saves == [*range(2, best_of(workdir)["step"] + 1, 2), summary["steps"]]


def test_early_stopping_resumes_exactly_and_a_failing_callback_loses_no_step(unbroken, tmp_path):
    workdir, summary, _ = unbroken
    last = summary["steps"]

    class Failing(train.Callback):
        def on_evaluation(self, event):
            raise KeyError("mine")

    train.fit(CONFIG, workdir=tmp_path, steps=last - 3)  # Its last evaluation must not count.
    with pytest.raises(KeyError, match="mine"):
        train.fit(CONFIG, workdir=tmp_path, callbacks=[Failing()])
    assert (tmp_path / f"checkpoints/{last - 2}").is_dir()
    assert train.fit(CONFIG, workdir=tmp_path)["steps"] == last
    assert_same_run(tmp_path, workdir, last)

    # Other validation data has other scores, so the count starts again.
    data = DATA | {"validation": (X[16:], 0 * Y[16:])}
    assert train.fit(CONFIG, data=data, workdir=tmp_path, allow_changes=True)["steps"] == last + 8


def test_val_loss_and_predictions_match_numpy_whatever_the_batch_size(unbroken, tmp_path):
    workdir, *_ = unbroken
    loaded = train.load(train.export(workdir, tmp_path / "x.safetensors", CONFIG), CONFIG)
    line = loaded.model.line
    expected = X[16:] @ np.float64(line.kernel[...])[:, 0] + float(line.bias[0])
    np.testing.assert_allclose(loaded.predict(X[16:]), expected, rtol=1e-5, atol=1e-6)
    errors = expected - Y[16:]
    wanted = {"val_loss": np.mean(errors**2), "val_close": np.mean(abs(errors) < 0.3)}
    given = {
        "data": DATA["validation"],
        "overrides": {"batch_size": 3},
        "output": tmp_path / "eval",
    }
    for scores in (best_of(workdir), train.evaluate(workdir, CONFIG, **given)):
        assert {name: scores[name] for name in wanted} == pytest.approx(wanted, rel=1e-5)


def test_a_built_module_gives_its_weights_and_stays_as_it_is(tmp_path):
    model = Noisy(0.1, rngs=nnx.Rngs(0))
    model.line.kernel[...] = jnp.ones((3, 1))
    config = train.make_config(model, loss, optax.sgd(0.1), steps=1)
    summary = train.fit(config, data=(0 * X, np.ones(23)), workdir=tmp_path)
    assert "val_loss" not in summary
    trained = train.load(tmp_path, config).model.line
    assert (trained.kernel[...].sum(), trained.bias[0]) == (3, pytest.approx(0.2))
    assert model.line.bias[0] == 0
    with pytest.raises(train.InputError, match="data was given in Python"):
        train.evaluate(tmp_path, config)


@pytest.mark.parametrize("scalar", [True, False])
def test_only_terms_are_split_into_microbatches(scalar):
    def norm(model, batch):
        total = (model(batch[0]) ** 2).sum()
        return jnp.sqrt(total) if scalar else {"size": train.Term(total, len(batch[0]))}

    keys = {"independent_examples": True, "in_features": 3, "out_features": 1}
    config = bind(train.make_config(nnx.Linear, norm, optax.sgd, **keys), DATA, {}, skip_bad=False)[
        0
    ]
    programs = Programs(config.task())
    step, validation = programs.training()
    assert (step.splits == [Split()]) == scalar
    assert validation.splits[-1] == Split(pieces=32)
    assert {*programs.evaluation_names()} == {"val_loss"} | (set() if scalar else {"val_size"})


@pytest.mark.parametrize(
    ("scores", "options", "stops_at"),
    [
        ([3, 2, 2, 2.5, 1], {}, 4),
        ([3, 2.9, 2.8, 2.7], {"min_delta": 0.5}, 3),
        ([3, 2.7, 2.4, 2.1, 1.8], {"min_delta": 0.5}, None),
        ([1, 2, 1, 3, 1, 1], {"mode": "max"}, 6),
        ([1, np.nan, np.nan], {}, 3),
    ],
)
def test_early_stopping_counts_evaluations_without_improvement(scores, options, stops_at):
    callbacks, rows = Callbacks([train.EarlyStopping(patience=2, **options)]), []
    for step, score in enumerate(scores, start=1):
        rows.append({"step": step, "val_loss": score})
        callbacks.call("on_evaluation", train.Event(step, {"val_loss": score}, None, {}, rows.copy))
        if callbacks.stopped:
            break
    assert (callbacks.stopped and step) == stops_at


@pytest.mark.parametrize("fails", [False, True])
def test_another_process_calls_no_callback_and_follows_the_first(monkeypatch, fails):
    class Stopping(train.Callback):
        def on_step(self, event):
            event.stop(str(1 / (not fails)))

    sent = []
    monkeypatch.setattr(_processes, "from_all", lambda value: sent.append(value) or [value, 0])
    with contextlib.suppress(ZeroDivisionError):
        Callbacks([Stopping()]).call("on_step", train.Event(1, {}, None, {}, list))
    monkeypatch.setattr(_processes, "from_all", lambda value: [sent.pop(0), value])
    monkeypatch.setattr(_processes, "is_leader", lambda: False)
    other = Callbacks([diary := Diary()])
    with pytest.raises(train.InputError, match="process 0") if fails else contextlib.nullcontext():
        other.call("on_step", train.Event(1, {}, None, {}, list))
    assert (diary.calls, sent, other.stopped is None) == ([], [], fails)
