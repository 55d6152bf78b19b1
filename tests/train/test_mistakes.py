"""A user's mistakes are named with their remedy, before anything is planned or written."""

import dataclasses

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx

import train
from train.cli import main
from train.task._batches import check_batch, stack

SHAPES = {"x": jax.ShapeDtypeStruct((2, 3), np.float32), "y": jax.ShapeDtypeStruct((2,), np.int32)}
EXAMPLE = {"x": np.ones(3), "y": np.int64(1)}


@pytest.fixture
def refusal(tmp_path):
    """The message for a sound task with some parts replaced."""

    def refusal(callbacks=(), **changes):
        parts = {
            "model": lambda rngs: nnx.Linear(3, 1, rngs=rngs),
            "shapes": [SHAPES],
            "loss": lambda model, batch, context: model(batch["x"]).sum(),
            "filter": nnx.Param,
            "optimizer": optax.sgd(0.1),
            "data": train.Data(train=[EXAMPLE], steps=1),
        } | changes

        class Task(train.Task):
            def model(self, rngs):
                return parts["model"](rngs)

            def batch_shapes(self):
                return parts["shapes"]

            def stages(self):
                group = train.Group("all", parts["filter"], parts["optimizer"])
                return [train.Stage("train", [train.Phase(parts["loss"], [group])])]

            def data(self, source, *, skip_bad):
                return parts["data"]

        @dataclasses.dataclass(frozen=True, kw_only=True)
        class Config(train.Config):
            def task(self):
                return Task()

        with pytest.raises(train.InputError) as caught:
            train.fit(Config(batch_size=2), workdir=tmp_path / "run", callbacks=callbacks)
        assert not (tmp_path / "run").exists()
        return str(caught.value)

    return refusal


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (lambda y: "oops", ["the str 'oops'", "A Term is one named part of the loss: a sum"]),
        (lambda y: None, ["returned None", "Return a scalar"]),
        (lambda y: 0.0, ["the constant 0.0", "from the model"]),
        (lambda y: y, ["shape (2, 1), not a scalar", ".mean()"]),
        (lambda y: y.argmax(), ["int32", "no gradient"]),
        (lambda y: train.Term(y.sum()), ["one Term", "a dict of Terms"]),
        (lambda y: {"error": y.sum()}, ["under 'error'", "train.Term(errors.sum()"]),
        (lambda y: {"error": train.Term(y)}, ["The total of the loss's term 'error'", ".sum()"]),
        (lambda y: {"loss": train.Term(y.sum())}, ["cannot name a term 'loss'"]),
        (lambda y: (y.sum(), {"logits": y}), ["'logits' beside the loss", "not a scalar"]),
    ],
)
def test_a_loss_that_returns_the_wrong_thing(refusal, result, words):
    message = refusal(loss=lambda model, batch, context: result(model(batch["x"])))
    assert [word for word in words if word not in message] == []


@pytest.mark.parametrize(
    ("split", "example", "words"),
    [
        ("train", EXAMPLE | {"x": np.ones(4)}, "{'x': float64[2,4], 'y': int64[2]}, but the model"),
        ("train", (np.ones(3), 1), "planned for {'x': float32[2,3], 'y': int32[2]}. Give every"),
        (
            "train",
            EXAMPLE | {"y": 0.5},
            "float64 values in ['y'], but the model was planned for int",
        ),
        ("train", EXAMPLE | {"y": "cat"}, "A training batch holds text in ['y']"),
        ("train", EXAMPLE | {"y": 2**40}, "the number 1099511627776"),
        ("validation", EXAMPLE | {"x": np.ones(4)}, "A validation batch is {'x': float64[2,4]"),
    ],
)
def test_an_example_of_the_wrong_shape_or_type(refusal, split, example, words):
    assert words in refusal(data=train.Data(**{"train": [EXAMPLE], split: [example]}, steps=1))


def test_later_examples_that_differ():
    assert check_batch(stack([EXAMPLE, EXAMPLE]), [SHAPES["x"], SHAPES]) == 1
    with pytest.raises(train.InputError, match=r"float64\[3\].* and .*float64\[4\].* differ. Pad"):
        stack([EXAMPLE, EXAMPLE | {"x": np.ones(4)}])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"filter": nnx.PathContains("head")},
            "selects nothing. The parameters have paths such as",
        ),
        ({"optimizer": optax.adam}, "is one function. Give an Optax transformation"),
        ({"loss": lambda model, batch: 0}, "Write it as loss(model, batch, context)"),
        ({"shapes": SHAPES}, "not a list of batches"),
        ({"shapes": [{"x": (2, 3)}]}, "not arrays' shapes"),
        ({"data": [EXAMPLE]}, "Return train.Data("),
        ({"model": lambda rngs: {"w": jnp.ones(3)}}, "The model is one dict"),
        ({"callbacks": print}, "list of instances of train.Callback"),
        ({"callbacks": [train.EarlyStopping()]}, "Give the run validation data"),
    ],
)
def test_other_parts_of_the_wrong_form(refusal, changes, words):
    assert words in refusal(**changes)


def test_validation_that_could_not_work(refusal):
    data = train.Data(train=[EXAMPLE], validation=[EXAMPLE], steps=1)
    message = refusal(data=data, callbacks=[train.EarlyStopping("val_los", mode="min")])
    assert "Did you mean 'val_loss'" in message
    message = refusal(data=data, loss=lambda model, batch, _: model(batch["x"]).reshape(2).sum())
    assert "one example at a time, and that failed with TypeError" in message
    with pytest.raises(train.InputError, match='mode="min" or mode="max"'):
        train.EarlyStopping("val_accuracy")


@pytest.mark.parametrize(
    ("library", "build"),
    [
        ("Linen", lambda rngs: linen.Dense(3)),
        ("Equinox", lambda rngs: equinox.nn.Linear(3, 1, key=rngs())),
    ],
)
def test_a_model_of_another_library_is_pointed_to_the_right_tool(refusal, library, build):
    assert f"written in {library}" in (message := refusal(model=build))
    assert "snugfit.jit(step" in message
    model = build(nnx.Rngs(0))
    for given in (model, type(model)):
        with pytest.raises(train.InputError, match=rf"{library}.*snugfit\.jit"):
            train.make_config(given, lambda model, batch: 0, optax.sgd)


def test_an_error_in_the_users_code_keeps_their_frames(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(
        "import numpy as np, optax, train\nfrom flax import nnx\n"
        "def loss(model, x):\n    return model(x.T).sum()\n"
        "def read(path='absent.npy'):\n"
        "    return np.ones((8, 3)) if path == '.' else np.load(path)\n"
        "config = train.make_config(lambda r: nnx.Linear(3, 1, rngs=r), loss, optax.sgd, read)"
    )
    with pytest.raises(TypeError, match="contracting dimensions") as caught:
        main(["--config=mine.py", "--data=."])
    assert ("mine.py", "loss") in [(entry.path.name, entry.name) for entry in caught.traceback]
    assert main(["--config=mine.py"]) == 2
    assert 'mine.py", line 6, in read' in capsys.readouterr().err
