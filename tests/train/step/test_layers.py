import re
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from snugfit._xla._buffers import _locate
from train.step._layers import naming_layers

X = np.random.default_rng(0).standard_normal((6, 4), np.float32)


def linear(inputs=4, outputs=4):
    """NumPy's weights, which need no compiling."""

    def draw(_, shape, dtype):
        return np.random.default_rng(shape).normal(0, 0.5, shape).astype(dtype)

    return nnx.Linear(inputs, outputs, kernel_init=draw, bias_init=draw, rngs=RNGS)


RNGS = types.SimpleNamespace(params=lambda: None)


class Layer(nnx.Module):
    def __init__(self, hidden=8):
        self.up, self.down = linear(4, hidden), linear(hidden, 4)

    def __call__(self, x):
        return x + self.down(jnp.tanh(self.up(x)))


class Model(nnx.Module):
    def __init__(self, **parts):
        for name, part in parts.items():
            setattr(self, name, part)


def test_a_model_may_use_its_own_transforms():
    def function(model, x):
        stacked = jax.tree.map(lambda *weights: jnp.stack(weights), *model.layers)
        x = nnx.scan(lambda x, layer: layer(x), out_axes=nnx.Carry)(x, stacked)
        first, second = model.layers
        x = nnx.vmap(lambda layer, row: layer(row), in_axes=(None, 0))(first, x)
        x = nnx.remat(lambda layer, x: layer(x))(first, x)
        return second(jax.jvp(first, (x,), (x,))[1])

    model = Model(layers=nnx.List([Layer(), Layer()]))
    expected = function(model, X)
    with naming_layers(model):
        np.testing.assert_array_equal(function(model, X), expected)


class Decoder(Layer):
    def __call__(self, x):
        return jnp.cos(super().__call__(x))

    def start(self, x):
        return jnp.sin(x)


def test_operations_are_named_after_the_innermost_submodule():
    model = Model(first=Layer(), rest=nnx.List([Decoder()]))

    def function(x):
        copy = nnx.clone(model)
        with naming_layers(copy):
            return copy.rest[0](copy.rest[0].start(copy.first(jnp.exp(x))))

    names = re.findall(r'op_name="(.*?)"', jax.jit(function).lower(X).compile().as_text())
    found = {(name.rpartition("/")[2], _locate(iter([]), name)[0]) for name in names}
    assert {("exp", ""), ("sin", "rest/0"), ("cos", "rest/0"), ("tanh", "first")} <= found
    assert {("dot_general", "first/up"), ("dot_general", "rest/0/down")} <= found


def test_nothing_is_left_behind_even_after_an_error():
    class Heir(Layer):
        pass

    model = Model(layer=Layer(), heir=Heir())

    def snapshot():
        classes = [dict(vars(cls)) for cls in (Layer, Heir, nnx.Linear)]
        return classes, nnx.graphdef(model), list(vars(model.layer))

    def fail():
        with naming_layers(model):
            with naming_layers(nnx.clone(model)):
                assert type(model.heir) is Heir
            assert jax.tree.structure(nnx.state(model)) == structure
            model.heir()

    before, structure = snapshot(), jax.tree.structure(nnx.state(model))
    with pytest.raises(TypeError, match="missing 1 required"):
        fail()
    assert snapshot() == before
