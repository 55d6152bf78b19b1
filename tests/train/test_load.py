"""`train.load`, on a model that adds its one weight to inputs of any length."""

import dataclasses
import gc
import shutil
import weakref

import jax
import numpy as np
import pytest
from flax import nnx

import train
from tests.tasks.line import Line, LineConfig, LineTask
from train.common._sizes import MIB
from train.planning._planning import Planning


class Noisy(Line):
    def __init__(self):
        super().__init__(spare=False)
        self.dropout = nnx.Dropout(0.5)

    def __call__(self, x):
        return self.dropout(x + self.weight[...])


class AddingTask(LineTask):
    def model(self, rngs):
        return Noisy()

    def predictor(self, inputs):
        programs = [
            train.Program(
                f"add {length}",
                lambda model, batch, _: model(batch),
                jax.ShapeDtypeStruct((1, length), np.float32),
                caller_bytes=int(max(map(max, inputs))) * MIB,
            )
            for length in dict.fromkeys(map(len, inputs))
        ]
        return train.Predictor(
            programs, lambda run: [run(f"add {len(x)}", np.array([x]))[0].tolist() for x in inputs]
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class AddingConfig(LineConfig):
    def task(self):
        return AddingTask(self)


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    """Its best weight is 4, and its newest 6."""
    folder = tmp_path_factory.mktemp("adding")
    (folder / "train.txt").write_text("100 101")
    (folder / "val.txt").write_text("4")
    train.fit(AddingConfig(offset=1), data=folder, workdir=folder / "run", steps=6)
    return folder / "run"


@pytest.fixture
def plans(monkeypatch):
    """The names of the programs of each plan, and a weak reference to each executable."""
    names, executables, inference = [], [], Planning.inference

    def recording(self, programs, reader_bytes):
        report, planned = inference(self, programs, reader_bytes)
        names.append([program.name for program in programs])
        executables.extend(map(weakref.ref, planned.compiled.values()))
        return report, planned

    monkeypatch.setattr(Planning, "inference", recording)
    return names, executables


def test_a_config_object_serves_to_load_score_and_export(workdir, tmp_path):
    config = AddingConfig()
    with pytest.raises(train.InputError, match="pass the same config again"):
        train.load(workdir)
    file = train.export(workdir, tmp_path / "x.safetensors", config, newest=True)
    scores = train.evaluate(file, config, data=workdir.parent, output=tmp_path / "eval")
    assert (scores["step"], scores["val_error"], scores["score"]) == (6, 2, -2)
    best, newest = train.load(workdir, config), train.load(file, config, overrides={"seed": 3})
    assert (best.step, best.config.offset, newest.step, newest.config.seed) == (4, 1, 6, 3)
    assert (best.predict([[1, 2]]), newest.predict([[1, 2]])) == ([[5, 6]], [[7, 8]])
    assert best.model(np.ones(9)).tolist() == [5] * 9  # Dropout is off.


@pytest.mark.parametrize("devices", [1, 2])
def test_it_reads_and_plans_once_and_keeps_to_the_limit(workdir, tmp_path, plans, devices):
    copy = shutil.copytree(workdir, tmp_path / "run")
    model = train.load(copy, AddingConfig(), memory_limit="300MiB", devices=devices)
    shutil.rmtree(copy)
    plans[0].clear()
    for inputs in ([[1]], [[2, 3]], [[9], [0]], np.ones((2, 2)), []):
        assert model.predict(inputs) == [[value + 4 for value in x] for x in inputs]
    assert plans[0] == [["add 1"], ["add 2"]]
    with pytest.raises(train.DoesNotFitError):
        model.predict([[600]])  # Its caller now holds 600 MiB.
    with pytest.raises(train.InputError, match=r"Write predict\(\[x\]\)"):
        model.predict("a sentence")


def test_many_shapes_hold_few_executables(workdir, plans, monkeypatch):
    monkeypatch.setattr("train.weights._runner.MOST_PROGRAMS", 2)
    model, inputs = train.load(workdir, AddingConfig()), [[0] * n for n in range(1, 6)]
    assert model.predict(inputs) == [[4] * n for n in range(1, 6)]
    gc.collect()
    assert sum(executable() is not None for executable in plans[1]) <= 2
    # Work that keeps coming back to its programs does not load them again each time.
    plans[0].clear()
    assert model.predict(inputs[:3] * 20) == [[4] * n for n in (1, 2, 3)] * 20
    assert len(plans[0]) <= 4
