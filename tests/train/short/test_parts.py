"""What `make_config` takes as data and as keys."""

import functools

import grain
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from PIL import Image

import train
from train.data._pipeline import batches
from train.task._binding import bind
from train.task._config import config_values, with_values

X, Y = np.arange(24, dtype=np.uint8).reshape(4, 2, 3), np.arange(4)
LINE = functools.partial(nnx.Linear, 3, 1)


def loss(model, batch):
    return model(batch).sum()


def opened(data, source=None, **more):
    config = train.make_config(LINE, loss, optax.sgd, data, batch_size=4, **more)
    return bind(config, source, {}, skip_bad=False)


class Rows:
    """As a Hugging Face data set: it takes only Python's integers, and gives lists and pictures."""

    def __len__(self):
        return 4

    def __getitem__(self, index):
        assert type(index) is int
        return {"x": Image.fromarray(X[index]), "y": Y.tolist()[index]}


@pytest.mark.parametrize(
    "data",
    [
        (X, Y),
        {"x": jnp.array(X), "y": Y.tolist()},
        {"train": list(zip(X, Y, strict=True)), "validation": None},
        Rows(),
        grain.MapDataset.range(4).map(lambda index: (X[index], index)),
        lambda: (X, Y),
    ],
)
def test_every_form_of_data_gives_the_same_batches_and_their_shapes(data):
    config, examples, _ = opened(data, epochs=2.5)
    x, y = jax.tree.leaves(next(batches(examples, 4, 0, 0)))
    assert sorted(y) == [0, 1, 2, 3]
    np.testing.assert_array_equal(x, X[y])
    shapes = [jax.ShapeDtypeStruct((4, 2, 3), np.uint8), jax.ShapeDtypeStruct((4,), np.int32)]
    assert jax.tree.leaves(config.task().batch_shapes()) == shapes
    assert examples.steps == 3


def test_a_function_reads_the_path_and_augmenting_decides_the_shapes(tmp_path):
    np.save(tmp_path / "x.npy", X)
    crop = {"augment": lambda x, rng: x[rng.integers(2)] / 255}
    config, _, _ = opened(lambda path: np.load(path), tmp_path / "x.npy", **crop)
    assert config.example_shapes == "float32[3]"


def test_keys_reach_the_functions_that_name_them():
    def network(generator, widths, scale=1):
        return nnx.Linear(3, scale * sum(widths), rngs=generator)

    def decaying(lr, weight_decay):
        return optax.chain(optax.add_decayed_weights(weight_decay), optax.sgd(lr))

    def weighted(model, batch, power):
        return model(batch).sum() ** power

    keys = {"widths": [1, 2], "weight_decay": 0.5, "power": 2}
    config = train.make_config(network, weighted, decaying, X, **keys)
    config = with_values(config, {"widths": (2, 3), "learning_rate": "0.25", "weight_decay": "2"})
    assert config_values(config)["widths"] == [2, 3]
    assert list(config.loss_keys) == ["power"]
    assert nnx.eval_shape(lambda: config.task().model(nnx.Rngs(0))).out_features == 5
    optimizer = config.task().stages()[0].phases[0].groups[0].optimizer
    assert optimizer.update(0.0, optimizer.init(1.0), 1.0)[0] == -0.5


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ((X, Y[:3]), r"lengths \[4, 3\]"),
        (iter(X), "Give arrays, a DataLoader's .dataset"),
        (grain.MapDataset.range(4).to_iter_dataset(), "before to_iter_dataset"),
        (grain.MapDataset.range(4).repeat(), "endless"),
        ([{"text": "a", "y": 1}], r"Example 0 of the train data holds one str at \['text'\]"),
        ({"train": X, "val": X}, "a split 'val'"),
        ([], "holds no examples"),
        ("x.npy", "not their path"),
        (None, "no data of its own"),
        (lambda path: X, "Give it --data"),
    ],
)
def test_bad_data_is_named(data, cause):
    with pytest.raises(train.InputError, match=cause):
        opened(data)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"lr": 0.1}, "key 'lr'. Did you mean 'learning_rate'"),
        ({"batch_size": 0}, "Bad value 0 for the config key 'batch_size'"),
        ({"optimizer": optax.sgd(0.1), "learning_rate": 0.5}, "would have no effect"),
        ({"optimizer": "adam"}, r"optimizer\(learning_rate\), not one str"),
        ({"model": nnx.Linear}, "giving in_features=... to make_config"),
        ({"loss": lambda model, x, y: 0}, r"'y' of loss\(model, batch\) has no value"),
        ({"loss": lambda batch: 0}, r"Write it as loss\(model, batch\)"),
        ({"activation": nnx.relu}, "functools.partial"),
        ({"data": None, "validation": X}, "part of the data"),
    ],
)
def test_bad_parts_are_named(changes, cause):
    with pytest.raises(train.InputError, match=cause):
        train.make_config(
            **{"model": LINE, "loss": loss, "optimizer": optax.sgd, "data": X} | changes
        )
